"""The `unsettled` command."""

import argparse
import atexit
import gc
import logging
import os
import re
import sys
from collections.abc import Sequence

from unsettled.cli import (
    certification,
    collection,
    debate,
    diagnostics,
    discussion,
    early_exit,
    report,
    serving,
    store,
)
from unsettled.cli.command import Command
from unsettled.errors import InputError

COMMANDS: list[Command] = [
    *collection.COMMANDS,
    *early_exit.COMMANDS,
    *diagnostics.COMMANDS,
    *certification.COMMANDS,
    *serving.COMMANDS,
    *debate.COMMANDS,
    *discussion.COMMANDS,
    *report.COMMANDS,
    *store.COMMANDS,
]
OVERRIDE = re.compile(r"[+~]{0,2}[A-Za-z_][\w.@-]*=|~\w")


def main(argv: Sequence[str] | None = None) -> int:
    atexit.register(gc.freeze)  # or the last collection takes a sixth of a short command's time
    parser = build_parser()
    arguments, rest = parser.parse_known_args(argv)
    if flags := [word for word in rest if word.startswith("-") and " " not in word]:
        parser.error(f"unrecognized arguments: {' '.join(flags)}")
    log = logging.getLogger("unsettled")
    log.addHandler(handler := logging.StreamHandler())
    log.setLevel(logging.INFO)
    try:
        _run(arguments.command, arguments, [*arguments.words, *rest])
    except InputError as error:
        print(f"unsettled: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("unsettled: interrupted. Finished work is kept; run the command again.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    finally:
        log.removeHandler(handler)
    return 0


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="unsettled",
        description="When the answers agree, is it safe to stop, and what does that save?",
        epilog="Commands take Hydra overrides, such as experiment=paper or storage.root=DIR.",
    )
    groups = {"": parser.add_subparsers(required=True, metavar="COMMAND")}
    for command in COMMANDS:
        group, _, name = command.name.rpartition(" ")
        if group not in groups:
            members = " | ".join(c.name for c in COMMANDS if c.name.startswith(f"{group} "))
            parent = groups[""].add_parser(group, help=members)
            groups[group] = parent.add_subparsers(required=True, metavar="COMMAND")
        words = ["unsettled", command.name, command.operand, "[KEY=VALUE ...] [options]"]
        sub = groups[group].add_parser(
            name, help=command.help, description=command.help, usage=" ".join(filter(None, words))
        )
        sub.add_argument("words", nargs="*", metavar="KEY=VALUE", help="Hydra overrides")
        sub.add_argument("--config-dir", metavar="DIR", help="a folder of your own YAML")
        sub.add_argument("--format", choices=("table", "json", "csv"), default="table")
        for flag, keywords in command.options.items():
            sub.add_argument(flag, **keywords)
        sub.set_defaults(command=command)
    return parser


def _run(command: Command, arguments: argparse.Namespace, words: list[str]) -> None:
    from unsettled.cli.printing import show
    from unsettled.config import configure

    arguments.overrides = [w for w in words if OVERRIDE.match(w) and not os.path.exists(w)]  # noqa: PTH110
    operands = [word for word in words if word not in arguments.overrides]
    if len(operands) > bool(command.operand):
        raise InputError(f"unexpected argument {operands[-1]!r}. Overrides are written KEY=VALUE.")
    if command.operand and not operands and not command.operand.startswith("["):
        raise InputError(f"`{command.name}` needs {command.operand}")
    arguments.operand = operands[0] if operands else None
    config = configure(*arguments.overrides, config_dir=arguments.config_dir)
    if output := command.run(config, arguments):
        show(output, arguments.format)
