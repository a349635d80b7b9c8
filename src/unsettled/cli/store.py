"""`sql`, `config` and `status`."""

from __future__ import annotations

import json
from argparse import Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import unsettled
from unsettled.cli.command import Command, Output

if TYPE_CHECKING:
    from unsettled.config import Config


def sql(config: Config, arguments: Namespace) -> Output:
    return Output(unsettled.sql(config, arguments.operand))


def status(config: Config, _: Namespace) -> Output:
    return Output(unsettled.status(config))


def show_config(config: Config, arguments: Namespace) -> Output | None:
    import pyarrow as pa
    import yaml

    from unsettled.config import printable

    values = printable(config)
    if arguments.format == "csv":
        return Output(pa.Table.from_pylist([{"key": k, "value": json.dumps(v)} for k, v in _flatten(values)]))
    if arguments.format == "json":
        print(json.dumps(values, indent=2))
    else:
        print(yaml.safe_dump(values, sort_keys=False, default_flow_style=None, allow_unicode=True), end="")
    return None


def _flatten(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


COMMANDS = [
    Command("sql", "Query the experiment's views with DuckDB", sql, "QUERY"),
    Command("config", "Print the resolved configuration", show_config),
    Command("status", "Say what is complete, missing or stale", status),
]
