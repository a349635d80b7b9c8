"""`serve` and `gather`."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

import unsettled
from unsettled.cli.command import Command, Output

if TYPE_CHECKING:
    from unsettled.config import Config


def serve(config: Config, arguments: Namespace) -> None:
    unsettled.serve(config, arguments.operand)


def gather(config: Config, _: Namespace) -> Output:
    note = (
        "Each full run's own answer is its reference, so a sweep's drop counts answers that a rule changes."
    )
    return Output(unsettled.gather(config), note)


COMMANDS = [
    Command("serve", "Apply a rule live, as an OpenAI-compatible endpoint", serve, "RULE_FILE"),
    Command("gather", "Make the traffic that running servers have recorded ready to sweep", gather),
]
