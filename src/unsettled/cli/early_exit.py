"""`import`, `grade`, `sweep`, `seal` and `confirm`."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

import unsettled
from unsettled.cli.command import Command, Output

if TYPE_CHECKING:
    import pyarrow as pa

    from unsettled.config import Config

_SHOWN = ["scope", "gate", "family", "rules", "passing", "drop_pp", "net_saving", "positive_share"]


def import_path(config: Config, arguments: Namespace) -> Output:
    from unsettled.store.records import FORMATS

    path = Path(arguments.operand).expanduser()
    if path.suffix.lower() in FORMATS and not path.is_dir():
        return Output(unsettled.import_traces(config, path), "Next: `unsettled collect` probes these traces.")
    overrides = arguments.overrides
    if not any(override.startswith("experiment=") for override in overrides):
        overrides = ["experiment=paper", *overrides]
        config = unsettled.configure(*overrides, config_dir=arguments.config_dir)
    return Output(unsettled.import_release(config, path), f"Next: {_command('sweep', overrides, arguments)}")


def grade(config: Config, arguments: Namespace) -> Output:
    return Output(unsettled.grade(config, arguments.operand))


def sweep(config: Config, _: Namespace) -> Output:
    from unsettled.api.workspace import views
    from unsettled.early_exit import findings

    outcomes = unsettled.sweep(config)
    with views(config) as connection:
        return Output(outcomes, findings.on_sweep(connection, outcomes), _brief(outcomes))


def seal(config: Config, _: Namespace) -> Output:
    selections = unsettled.seal(config)
    chosen = len(selections) - selections["rule_id"].null_count
    text = (
        f"Sealed, with a rule for {chosen} of {len(selections)} gates. `confirm` may now read held-out data."
    )
    return Output(selections, text)


def confirm(config: Config, _: Namespace) -> Output:
    from unsettled.api.workspace import views
    from unsettled.early_exit import findings

    outcomes = unsettled.confirm(config)
    with views(config) as connection:
        hindsight = (
            "The table has each family's best rule in hindsight. The verdicts below are on sealed rules.\n\n"
        )
        text = hindsight * bool(outcomes) + findings.on_confirmation(connection)
        return Output(outcomes, text, _brief(outcomes))


def _brief(outcomes: pa.Table) -> tuple[pa.Table, ...]:
    return (outcomes.select(_SHOWN),) if len(outcomes) else ()


def _command(name: str, overrides: list[str], arguments: Namespace) -> str:
    """The next command, with the overrides that say where the data is."""
    import shlex

    kept = [o for o in overrides if o.startswith(("experiment", "storage.")) and "@" not in o]
    folder = ["--config-dir", arguments.config_dir] if arguments.config_dir else []
    return shlex.join(["unsettled", name, *kept, *folder])


COMMANDS = [
    Command("import", "Read the paper's release, or a file of your own traces", import_path, "PATH"),
    Command("sweep", "Grade, replay every rule on train and dev, and read the gates", sweep),
    Command("seal", "Freeze the protocol and the selected rules", seal),
    Command("confirm", "Replay on held-out data, under the seal", confirm),
    Command("grade", "Judge rows of reference and answer", grade, "FILE"),
]
