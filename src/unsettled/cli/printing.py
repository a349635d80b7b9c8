"""Results on stdout, as a table for people or as JSON or CSV for programs."""

import re
import sys
from typing import Any

import msgspec
import pyarrow as pa

from unsettled.cli.command import Output
from unsettled.store.sheets import write_csv

MAX_CELL_CHARS = 400
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")  # model text must not drive the terminal


def show(output: Output, form: str) -> None:
    if form == "json":
        encoder = msgspec.json.Encoder(decimal_format="number", enc_hook=str)
        print(encoder.encode(output.rows.to_pylist()).decode())
    elif form == "csv":
        write_csv(output.rows, sys.stdout)
    else:
        for table in (output.rows,) if output.display is None else output.display:
            print(render(table), end="\n\n" if output.text or output.display else "\n")
    if output.text:
        print(_CONTROL.sub(" ", output.text), file=sys.stdout if form == "table" else sys.stderr)


def render(table: pa.Table) -> str:
    """Aligned columns, never wrapped, so that a row can be copied or searched."""
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        cells = [_cell(name), *map(_cell, column.to_pylist())]
        width = max(map(len, cells))
        cells.insert(1, "─" * width)
        kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
        align = str.rjust if any(kind(column.type) for kind in kinds) else str.ljust
        columns.append([align(cell, width) for cell in cells])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def _cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.5g}" if abs(value) < 1e4 else f"{value:.0f}"
    text = _CONTROL.sub(" ", str(value)).replace("\n", "\\n")
    return text if len(text) <= MAX_CELL_CHARS else text[: MAX_CELL_CHARS - 1] + "…"
