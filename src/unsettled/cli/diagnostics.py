"""`diagnose`, `taxonomy export` and `taxonomy read`."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import unsettled
from unsettled.cli.command import Command, Output
from unsettled.errors import InputError

if TYPE_CHECKING:
    from unsettled.config import Config


def diagnose(config: Config, _: Namespace) -> Output:
    import pyarrow as pa

    figures = unsettled.diagnose(config)
    leaders: dict[tuple[str, ...], dict[str, Any]] = {}
    for row in figures.to_pylist():
        leaders.setdefault((row["scope"], row["gate"], row["rule_id"]), row)  # selected, and also the best
    shown = [
        {"scope": row["scope"], "gate": row["gate"], "role": row["role"]}
        | {"drop_pp": "{drop_pp:.2f} [{drop_pp_low:.1f}, {drop_pp_high:.1f}]".format(**row)}
        | {"net_saving": "{net_saving:.1%} [{net_saving_low:.0%}, {net_saving_high:.0%}]".format(**row)}
        | {"rule_id": row["rule_id"]}
        for row in leaders.values()
        if row["gate"]
    ]
    text = "The diagnostic views are up to date; read them with `unsettled sql`."
    if not shown:
        return Output(figures, f"No scope has a verdict, so no rule leads a gate. {text}", ())
    return Output(
        figures, f"Brackets hold 95% intervals over problems. {text}", (pa.Table.from_pylist(shown),)
    )


def export(config: Config, arguments: Namespace) -> Output:
    from unsettled.store.sheets import write_csv

    path = Path(arguments.operand).expanduser()
    if path.suffix.lower() != ".csv":
        raise InputError(f"{path}: a sheet's name ends in .csv")
    rows = unsettled.wrong_stops(
        config, arguments.rule, arguments.scope, arguments.sample, arguments.first_pass
    )
    try:
        with path.open("x", encoding="utf-8-sig", newline="") as file:  # the mark tells Excel the encoding
            write_csv(rows, file)
    except FileExistsError as error:
        raise InputError(f"{path} exists, and may hold labels. Give another name.") from error
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    text = (
        f"Wrote {len(rows):,} wrong stops to {path}. Fill its label column: A settled wrong number, B wrong "
        "closed form, C sign or symbol, D not yet converged, E probe-format artifact."
    )
    return Output(rows, text, ())


def read(config: Config, arguments: Namespace) -> Output:
    shares = unsettled.read_labels(config, arguments.sheet, arguments.adjudicated)
    lines = [
        "{sheet} and {other_sheet} agree on {agreement:.1%} of {stops:,} stops; kappa is ".format(**row)
        + ("undefined, as both use one label." if row["kappa"] is None else f"{row['kappa']:.3f}.")
        for row in unsettled.sql(config, "FROM label_agreement ORDER BY ALL").to_pylist()
    ]
    return Output(shares, "\n".join(lines))


COMMANDS = [
    Command("diagnose", "Fill the views that show why rules pass or fail", diagnose),
    Command(
        "taxonomy export",
        "Write a rule's wrong stops as a sheet to label",
        export,
        "SHEET",
        {
            "--rule": {"metavar": "ID", "help": "one of `diagnosed_rules` (default: first consensus)"},
            "--scope": {"help": "default: the scope that rules are selected on"},
            "--sample": {"metavar": "N", "type": int, "help": "draw N of the stops"},
            "--first-pass": {"action": "store_true", "help": "add a column of automatic labels"},
        },
    ),
    Command(
        "taxonomy read",
        "Read labelled sheets, and report their shares and agreement",
        read,
        options={
            "--sheet": {
                "metavar": "FILE",
                "action": "append",
                "default": [],
                "help": "once for each labeller",
            },
            "--adjudicated": {"metavar": "FILE", "help": "the labels that were settled on"},
        },
    ),
]
