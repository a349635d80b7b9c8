"""`report`."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

import unsettled
from unsettled.cli.command import Command, Output

if TYPE_CHECKING:
    from unsettled.config import Config


def report(config: Config, arguments: Namespace) -> Output:
    studies = unsettled.report(config, arguments.trajectory, arguments.out)
    lines = []
    for row in studies.to_pylist():
        lines += [
            row["verdict"] + " (Simulated data.)" * row["simulated"],
            *(f"  {m}" for m in row["missing"]),
        ]
    return Output(studies, "\n".join([*lines, "", f"Report: {studies['path'][0]}"]), ())


COMMANDS = [
    Command(
        "report",
        "Write one HTML page of the results, with its figures and tables",
        report,
        options={
            "--trajectory": {
                "metavar": "ID",
                "action": "append",
                "default": [],
                "help": "add this trajectory to the viewer; may be repeated",
            },
            "--out": {"metavar": "DIR", "help": "a local folder, in place of the experiment's own"},
        },
    )
]
