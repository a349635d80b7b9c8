"""A user's file as a DuckDB table, with its fields found by name however they are spelled or nested."""

import itertools
import json
import re
from bisect import insort
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from unsettled.errors import InputError
from unsettled.store.database import literal
from unsettled.store.records import (
    MAX_ROW_CHARS,
    Layout,
    column_name,
    csv_layout,
    file_format,
    read_records,
    reading,
)

SAMPLE_ROWS = 500
MAX_DEPTH = 6

Tree = dict[str, Any]  # a field's name as the file spells it -> its own fields, or None
Late = Callable[[str, Tree], Tree]  # from an object's name and the fields seen in it, to further fields

# Objects that only wrap the fields we read: response.usage.prompt_tokens is prompt_tokens.
_WRAPPERS = re.compile(r"^((attributes|metadata|response|body|message|usage)_)+")
_WRAPPER_NAMES = ("usage", "attributes", "metadata")


@dataclass(frozen=True)
class Field:
    sql: str
    label: str  # as the file names it
    is_time: bool


@dataclass(frozen=True)
class Scan:
    rows: str  # a query with one row for each that `read_records` yields, in the same order
    fields: dict[str, list[Field]]  # by `field_name`


def field_name(path: Sequence[str]) -> str:
    return _WRAPPERS.sub("", column_name("_".join(path).replace(".", "_")))


def scan(
    path: Path, required: Sequence[Collection[str]], wanted: Collection[str], late: Late, checked: bool
) -> Scan:
    """The `wanted` fields of the file, the outermost first where several have one name.

    JSON has no header, so `late` names what may come only after the first rows. DuckDB reads a CSV with
    mixed line ends, or with one inside a cell, only in a lax mode, which is safe once the file is `checked`.
    """
    fields: dict[str, list[Field]] = {}
    file = literal(re.sub(r"[*?\[]", r"[\g<0>]", str(path.resolve())))  # DuckDB would expand a pattern

    def add(column: str, place: tuple[str, ...], is_time: bool = False) -> None:
        if field_name(place) in wanted:
            sql = column + "".join(f"[{literal(name)}]" for name in place[1:])
            namesakes = fields.setdefault(field_name(place), [])
            insort(namesakes, Field(sql, ".".join(place), is_time), key=lambda field: len(field.label))

    def add_json(column: str, name: str) -> None:
        """A cell that holds an object as text, as databases export them."""
        cells = (record.get(column_name(name)) for record in _sample(path, required))
        tree = _tree([{name: _loads(cell)} for cell in cells], wanted)
        if inner := _widen({name: tree.get(name) or {}}, late)[name]:
            parsed = f"json_transform(nullif(trim({column}), ''), {literal(json.dumps(_shape(inner)))})"
            for place in _leaves(inner, (name,)):
                add(parsed, place)

    form = file_format(path)
    if form == "parquet":
        with reading(path):
            schema = pq.read_schema(path)
        for place, kind in _arrow_leaves(schema):
            is_text = pa.types.is_string(kind) or pa.types.is_large_string(kind)
            if is_text and len(place) == 1 and column_name(place[0]) in _WRAPPER_NAMES:
                add_json(_quoted(place[0]), place[0])
            add(_quoted(place[0]), place, pa.types.is_timestamp(kind))
        return Scan(f"FROM read_parquet({file}, hive_partitioning = false)", fields)
    if form == "csv":
        layout = csv_layout(path, required)
        for number, name in enumerate(layout.columns):
            if name in _WRAPPER_NAMES:
                add_json(f"c{number}", name)
            add(f"c{number}", (name,))
        return Scan(_csv(file, layout, required, checked), fields)
    tree = _widen({"": _tree(_json_sample(path, required), wanted)}, late)[""]
    for place in _leaves(tree):
        add(_quoted(place[0]), place)
    columns = ", ".join(f"{literal(name)}: {literal(_type(inner))}" for name, inner in tree.items())
    style = "array" if form == "json" else "newline_delimited"
    options = f"format = '{style}', records = true, hive_partitioning = false, columns = {{{columns}}}"
    return Scan(f"FROM read_json({file}, {options})", fields)


def place_of(path: Path, required: Sequence[Collection[str]], row: int) -> str:
    """Where row number `row` of a scan stands in the file."""
    if file_format(path) == "parquet":
        return f"{path}, row {row}"
    return next(itertools.islice(read_records(path, required), row - 1, None), (f"{path}, row {row}",))[0]


def check(path: Path, required: Sequence[Collection[str]]) -> None:
    """Read every row in Python, which is slow, but strict, and counts lines as an editor does."""
    for place, record in read_records(path, required) if file_format(path) != "parquet" else ():
        for name in _WRAPPER_NAMES:
            if record.get(name) and not isinstance(_loads(record[name]), dict):
                raise InputError(f"{place}: {name} must be a JSON object")


def _csv(file: str, layout: Layout, required: Sequence[Collection[str]], checked: bool) -> str:
    names, separator, skip = layout.columns, layout.separator, layout.skip_lines
    spare = len(names)  # a separator may end each line
    columns = ", ".join(f"c{number}: 'VARCHAR'" for number in range(spare + 1))
    options = (
        f"delim = {literal(separator)}, quote = '\"', escape = '\"', skip = {skip + 1}, header = false, "
        f"auto_detect = false, null_padding = true, hive_partitioning = false, columns = {{{columns}}}, "
        f"max_line_size = {MAX_ROW_CHARS // 8}, parallel = {not checked}, strict_mode = {not checked}"
    )
    key = next(number for number, name in enumerate(names) if name in required[0])
    # Empty rows and repeated headers are skipped. The first test settles nearly every row.
    is_row = f"""CASE
        WHEN trim(c{spare}) <> '' THEN error('more cells than the header has')
        WHEN c{key} > '!' AND length(c{key}) <> {len(names[key])} THEN true
        WHEN trim(concat({", ".join(f"c{number}" for number in range(spare))})) = '' THEN false
        ELSE regexp_replace(lower(trim(c{key})), '[ _-]+', '_', 'g') IS DISTINCT FROM {literal(names[key])}
    END"""
    return f"FROM read_csv({file}, {options}) WHERE {is_row}"


def _sample(path: Path, required: Sequence[Collection[str]]) -> Iterator[dict[str, Any]]:
    return (record for _, record in itertools.islice(read_records(path, required), SAMPLE_ROWS))


def _json_sample(path: Path, required: Sequence[Collection[str]]) -> list[Any]:
    """The first rows with their names as they are spelled, which DuckDB needs."""
    if not list(_sample(path, required)):
        raise InputError(f"{path} holds no rows")
    with path.open(encoding="utf-8-sig") as file:
        if file_format(path) == "json":
            return json.load(file)[:SAMPLE_ROWS]
        return [json.loads(line) for line in itertools.islice(filter(str.strip, file), SAMPLE_ROWS)]


def _loads(cell: Any) -> Any:
    try:
        return json.loads(cell) if isinstance(cell, str) else cell
    except (ValueError, RecursionError):
        return None


def _tree(records: list[Any], wanted: Collection[str]) -> Tree:
    tree: Tree = {}
    for place in dict.fromkeys(place for record in records for place in _leaves(record)):
        if field_name(place) in wanted:
            branch: Any = None
            for name in reversed(place):
                branch = {name: branch}
            tree = _merge(tree, branch)
    return tree


def _widen(tree: Tree, late: Late) -> Tree:
    return {
        name: inner if inner is None else _merge(_widen(inner, late), late(column_name(name), inner))
        for name, inner in tree.items()
    }


def _merge(tree: Tree, more: Tree) -> Tree:
    """Names that differ only in spelling are one field, under the first spelling."""
    merged, spelled = dict(tree), {column_name(name): name for name in tree}
    for name, inner in more.items():
        name = spelled.get(column_name(name), name)
        merged[name] = (
            _merge(merged[name], inner) if merged.get(name) and inner else merged.get(name) or inner
        )
    return merged


def _leaves(tree: Tree, above: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    for name, inner in tree.items():
        if isinstance(inner, dict) and len(above) < MAX_DEPTH:
            yield from _leaves(inner, (*above, name))
        else:
            yield (*above, name)


def _arrow_leaves(fields: Any, above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], pa.DataType]]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _arrow_leaves(field.type, (*above, field.name))
        else:
            yield (*above, field.name), field.type


def _shape(tree: Tree | None) -> Any:
    return {name: _shape(inner) for name, inner in tree.items()} if tree else "VARCHAR"


def _type(tree: Tree | None) -> str:
    members = ", ".join(f"{_quoted(name)} {_type(inner)}" for name, inner in (tree or {}).items())
    return f"STRUCT({members})" if tree else "VARCHAR"


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
