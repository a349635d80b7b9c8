"""What a subcommand declares, and what it hands back to be printed."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow as pa

    from unsettled.config import Config


@dataclass(frozen=True)
class Output:
    rows: pa.Table  # the result, in every format
    text: str = ""  # the result in plain words: under the table, or on stderr beside JSON and CSV
    display: tuple[pa.Table, ...] | None = None  # what people see in place of `rows`, if that is too wide


@dataclass(frozen=True)
class Command:
    """A command's module imports what it needs inside `run`, so that `--help` stays light."""

    name: str  # one word, or two for a nested command
    help: str
    run: Callable[[Config, Namespace], Output | None]
    operand: str | None = None  # "PATH" or, if optional, "[LOG]"; arrives as `arguments.operand`
    options: dict[str, dict[str, Any]] = field(default_factory=dict)  # flag -> `add_argument` keywords
