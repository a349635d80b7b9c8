"""Rows of a user's JSONL, JSON, CSV or Parquet file, each with its place in the file.

Column names match whatever their case, and whether their words are joined by a space, a hyphen or an
underscore. Empty rows are skipped, and so is anything above a CSV's header.
"""

import csv
import itertools
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
import pydantic

from unsettled.errors import InputError
from unsettled.settings import explain

T = TypeVar("T", bound="Row")

MAX_ROW_CHARS = 16 << 20
MAX_JSON_BYTES = 512 << 20  # a JSON array is read whole; every other format streams
HEADER_WITHIN_LINES = 50
SEPARATORS = ",;\t|"
FORMATS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "json", ".parquet": "parquet"}
FORMATS |= dict.fromkeys((".csv", ".tsv", ".txt"), "csv")
TOTAL = r"(?i)(grand |sub)?totals?:?"  # a cell of the row that a spreadsheet adds below a table
TOTAL_FAULT = "a row of totals would count everything twice. Remove it."


class Row(pydantic.BaseModel):
    """The schema of one row of an input format. Other columns are ignored; an empty cell is a missing value.

    Give a column's other names as `Field(validation_alias=AliasChoices(...))`, in lower case.
    """

    model_config = pydantic.ConfigDict(
        frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )


@dataclass(frozen=True)
class Layout:
    """Where a CSV's table starts and how its cells are separated."""

    separator: str
    skip_lines: int
    columns: list[str]


def read_rows(path: Path, schema: type[T]) -> Iterator[tuple[str, T]]:
    """Each row as `schema`, with its place for messages, such as "problems.csv, line 7"."""
    count = 0
    for place, record in read_records(path, _required(schema)):
        try:
            yield place, schema.model_validate(record)
        except pydantic.ValidationError as error:
            raise InputError(f"{place}: {explain(error)}") from error
        count += 1
    if not count:
        raise InputError(f"{path} holds no rows")


def read_records(path: Path, required: Sequence[Collection[str]]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each row as a dict. A CSV's header is the first line with one name from each group in `required`."""
    readers = {"jsonl": _jsonl, "json": _json, "parquet": _parquet, "csv": lambda p: _csv(p, required)}
    with reading(path):
        for where, record in readers[file_format(path)](path):
            place = f"{path}, {where}"
            if not isinstance(record, dict):
                raise InputError(f"{place}: expected an object with named fields")
            names = _column_names(tuple(record))
            _refuse_repeats(names, place)
            yield place, dict(zip(names, record.values(), strict=True))


def file_format(path: Path) -> str:
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"{path}: expected a file whose name ends in one of {', '.join(FORMATS)}")
    return FORMATS[path.suffix.lower()]


def column_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def csv_layout(path: Path, required: Sequence[Collection[str]]) -> Layout:
    with reading(path):
        for number, line in enumerate(itertools.islice(_lines(path), HEADER_WITHIN_LINES)):
            for separator in SEPARATORS:
                columns = [column_name(cell) for cell in next(csv.reader([line], delimiter=separator), [])]
                if all(set(columns) & set(names) for names in required):
                    _refuse_repeats(tuple(columns), f"{path}, line {number + 1}")
                    return Layout(separator, number, columns)
    wanted = ", ".join(" or ".join(names) for names in required)
    raise InputError(f"{path}: none of the first {HEADER_WITHIN_LINES} lines is a header with: {wanted}")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a failure to read `path` into a message that names it."""
    try:
        yield
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (OSError, pa.ArrowException, csv.Error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


@cache
def _required(schema: type[Row]) -> list[list[str]]:
    return [
        getattr(field.validation_alias, "choices", [name])
        for name, field in schema.model_fields.items()
        if field.is_required()
    ]


@lru_cache(maxsize=256)
def _column_names(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(column_name, names))


def _refuse_repeats(names: tuple[str, ...], place: str) -> None:
    if len(set(names)) < len(names) and (twice := [n for n in names if n and names.count(n) > 1]):
        raise InputError(f"{place}: the column {twice[0]} appears twice")


def _lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_CHARS + 1), ""), 1):
            if len(line) > MAX_ROW_CHARS:
                raise InputError(f"{path}, line {number}: longer than {MAX_ROW_CHARS:,} characters")
            yield line


def _decode(text: str, path: Path, first_line: int) -> Any:
    try:
        value = json.loads(text)
        if "\\ud" in text or "\\uD" in text:  # JSON can spell half of a character, which no table can hold
            json.dumps(value, ensure_ascii=False).encode()
        return value
    except UnicodeError as error:
        raise InputError(f"{path}, line {first_line}: a \\u escape spells half of a character") from error
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        reason = re.sub("( starting)? at$", "", error.msg)
        raise InputError(f"{path}, line {line}: not valid JSON ({reason})") from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{path}, line {first_line}: nested too deeply, or a number is too long") from error


def _jsonl(path: Path) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(_lines(path), 1):
        if line.strip():
            yield f"line {number}", _decode(line.strip(), path, number)


def _json(path: Path) -> Iterator[tuple[str, Any]]:
    if path.stat().st_size > MAX_JSON_BYTES:
        raise InputError(f"{path} is larger than {MAX_JSON_BYTES >> 20} MiB. Save it as JSONL or Parquet.")
    text = path.read_text(encoding="utf-8-sig")
    items = _decode(text, path, 1)
    if not isinstance(items, list):
        raise InputError(f"{path}: expected a JSON array with one object per row")
    yield from zip(_item_places(text), items, strict=False)


def _item_places(array: str) -> Iterator[str]:
    decoder, value = json.JSONDecoder(), re.compile(r"[^\s,]")
    line, counted, at = 1, 0, array.index("[") + 1
    for item in itertools.count(1):
        at = next(value.finditer(array, at)).start()
        line, counted = line + array.count("\n", counted, at), at
        yield f"line {line} (item {item})"
        if array[at] == "]":
            return
        at = decoder.raw_decode(array, at)[1]


def _parquet(path: Path) -> Iterator[tuple[str, Any]]:
    with pq.ParquetFile(path) as file:
        rows = (row for batch in file.iter_batches(1024) for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            yield f"row {number}", row


def _csv(path: Path, required: Sequence[Collection[str]]) -> Iterator[tuple[str, Mapping[str, str | None]]]:
    csv.field_size_limit(MAX_ROW_CHARS)
    layout = csv_layout(path, required)
    lines: Iterable[str] = itertools.islice(_lines(path), layout.skip_lines, None)
    reader = csv.reader(lines, delimiter=layout.separator, strict=True, skipinitialspace=True)
    header = next(reader)
    # A required column may still allow an empty cell. Of its several names, the first present stands for it.
    kept = {next(name for name in names if name in layout.columns) for names in required}
    line = layout.skip_lines + 2
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise csv.Error(f"more cells than the header has. Quote cells that hold {layout.separator!r}")
            if cells != header and any(cell.strip() for cell in cells):
                named = zip(layout.columns, map(str.strip, cells), strict=False)
                yield (
                    f"line {line}",
                    {name: cell or None for name, cell in named if (name and cell) or name in kept},
                )
            line = layout.skip_lines + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}") from error
