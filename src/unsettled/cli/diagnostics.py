"""`diagnose` and the error taxonomy."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

import unsettled
from unsettled.cli.command import Command, Output

if TYPE_CHECKING:
    from unsettled.config import Config


def diagnose(config: Config, _: Namespace) -> Output:
    return Output(unsettled.diagnose(config))


COMMANDS = [
    Command("diagnose", "Fill the views that show why rules pass or fail", diagnose),
]
