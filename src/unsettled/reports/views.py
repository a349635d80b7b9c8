"""The experiment's views, as the sections read them."""

from dataclasses import dataclass
from typing import Any

import duckdb
import pyarrow as pa

from unsettled.store.database import query

Row = dict[str, Any]


@dataclass(frozen=True)
class Views:
    connection: duckdb.DuckDBPyConnection

    def table(self, sql: str, *parameters: Any) -> pa.Table:
        return query(self.connection, sql, *parameters)

    def rows(self, sql: str, *parameters: Any) -> list[Row]:
        return self.table(sql, *parameters).to_pylist()

    def values(self, sql: str, *parameters: Any) -> list[Any]:
        return self.table(sql, *parameters).column(0).to_pylist()

    def keep(self, *names: str) -> None:
        """Compute these views once, for every later query and for the views that are built on them."""
        for name in names:
            self.connection.execute(f"CREATE TABLE kept_{name} AS FROM {name}")
            self.connection.execute(f"CREATE OR REPLACE TEMP VIEW {name} AS FROM kept_{name}")


def grouped(rows: list[Row], *names: str) -> dict[Any, list[Row]]:
    """By the value of one column, or the tuple of several, in order of first appearance."""
    groups: dict[Any, list[Row]] = {}
    for row in rows:
        key = tuple(row[name] for name in names)
        groups.setdefault(key if len(key) > 1 else key[0], []).append(row)
    return groups


def column(rows: list[Row], name: str) -> list[Any]:
    return [row[name] for row in rows]
