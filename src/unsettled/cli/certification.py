"""`certify` and `export-rule`."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

import unsettled
from unsettled.cli.command import Command, Output

if TYPE_CHECKING:
    from unsettled.config import Config


def certify(config: Config, _: Namespace) -> Output:
    from unsettled.early_exit.findings import on_certificate

    found = unsettled.certify(config)
    return Output(found, "\n\n".join(map(on_certificate, found.to_pylist())), ())


def export_rule(config: Config, arguments: Namespace) -> Output:
    written = unsettled.export_rule(config, arguments.operand)
    return Output(written, "This rule carries no bound on its accuracy loss. Try it in shadow mode first.")


COMMANDS = [
    Command("certify", "Choose a rule with a bound on accuracy loss, and write its rule file", certify),
    Command("export-rule", "Write any rule as a rule file, with no bound", export_rule, "RULE_ID"),
]
