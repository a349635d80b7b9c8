"""Declarations of stored tables, and of the views that a study builds on them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

# Raise this, and migrate, whenever a stored table or manifest changes in a way older files do not satisfy.
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Table:
    """A stored table. Its rows live in shards that a manifest lists or, for a log, in appended files."""

    name: str
    schema: pa.Schema
    log: bool = False

    def from_rows(self, rows: Iterable[Mapping[str, Any]]) -> pa.Table:
        return pa.Table.from_pylist(list(rows), self.schema)

    def from_columns(self, **columns: Any) -> pa.Table:
        """Columns that are left out are null."""
        assert columns.keys() <= set(self.schema.names), columns.keys() - set(self.schema.names)
        length = len(next(iter(columns.values())))
        arrays = [columns[f.name] if f.name in columns else pa.nulls(length, f.type) for f in self.schema]
        return pa.table(arrays, schema=self.schema)


@dataclass(frozen=True)
class Catalog:
    """Tables, each shown as a view of its own name, and SQL files of further views over them."""

    tables: tuple[Table, ...]
    views: tuple[Path, ...] = ()
