"""CSV that is safe to open in a spreadsheet."""

import csv
import re
from typing import Any, TextIO

import msgspec
import pyarrow as pa

_FORMULA = re.compile(r"(?![+-]?\d+(\.\d+)?\Z)(\s*[=+@-]|[\t\r])")


def write_csv(table: pa.Table, file: TextIO) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(_cell, table.column_names))
    for batch in table.to_batches(4096):
        writer.writerows(zip(*(map(_cell, column.to_pylist()) for column in batch.columns), strict=True))


def _cell(value: Any) -> Any:
    if isinstance(value, bool | list | dict):
        return msgspec.json.encode(value).decode()
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
