"""`run` and `collect`."""

from __future__ import annotations

import sys
from argparse import Namespace
from typing import TYPE_CHECKING

import unsettled
from unsettled.cli.command import Command, Output

if TYPE_CHECKING:
    from unsettled.config import Config


def run(config: Config, arguments: Namespace) -> Output | None:
    """People see each step as it ends. JSON and CSV hold the report's rows."""
    from unsettled.api.run import steps
    from unsettled.api.workspace import working
    from unsettled.cli.main import build_parser
    from unsettled.cli.printing import show

    for_people, output = arguments.format == "table", None
    words = sys.stdout if for_people else sys.stderr
    with working(config):
        for step in steps(config):
            own = build_parser().parse_args(step.split())
            own.overrides, own.config_dir, own.operand = arguments.overrides, arguments.config_dir, None
            output = own.command.run(config, own)
            print(f"\n== {step} ==\n", file=words)
            if step == "report" and config.experiment.note:
                print(f"{config.experiment.note.rstrip()}\n", file=words)
            if output and for_people:
                show(output, "table")
            elif output and output.text:
                print(output.text, file=words)
            words.flush()
    return None if for_people or output is None else Output(output.rows)


def collect(config: Config, arguments: Namespace) -> Output:
    if arguments.dry_run or arguments.mean_tokens is not None:
        return _dry_run(config, arguments.mean_tokens)
    stored = unsettled.collect(config)
    trajectories, finished, probes = (
        sum(stored[c].to_pylist()) for c in ("trajectories", "finished", "probes")
    )
    cut_off = f" The budget cut off {trajectories - finished:,}; they count as wrong." * (
        finished < trajectories
    )
    return Output(stored, f"{trajectories:,} trajectories are stored, with {probes:,} probes.{cut_off}")


def _dry_run(config: Config, mean_tokens: int | None) -> Output:
    needed = unsettled.plan_collection(config, mean_tokens)
    if not len(needed):
        return Output(needed, "Everything is stored. `collect` would make no call.", ())
    calls, output, prefix = (sum(needed[c].to_pylist()) for c in ("calls", "output_tokens", "prefix_tokens"))
    length = f"{mean_tokens:,} tokens" if mean_tokens else "its budget (--mean-tokens N assumes less)"
    return Output(
        needed,
        f"Up to {calls:,} calls and {output:,} output tokens, if every new trajectory runs to {length} "
        f"and every probe to its cap. A prefix cache spares the probes {prefix:,} prompt tokens.",
    )


COMMANDS = [
    Command("run", "Run every stage of an experiment; with no arguments, the quick start", run),
    Command(
        "collect",
        "Generate trajectories and probe banks",
        collect,
        options={
            "--dry-run": {
                "action": "store_true",
                "help": "print the calls and tokens needed, and run nothing",
            },
            "--mean-tokens": {
                "type": int,
                "metavar": "N",
                "help": "a dry run with trajectories of this length",
            },
        },
    ),
]
