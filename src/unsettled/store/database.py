"""DuckDB views over one experiment, as a connection or as a script for plain DuckDB."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import duckdb
import pyarrow as pa

from unsettled.errors import InputError
from unsettled.store.schema import Catalog, Table
from unsettled.store.shards import Shards
from unsettled.store.store import Store


def scratch() -> duckdb.DuckDBPyConnection:
    """An empty in-memory database that downloads no extensions."""
    offline: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    database = duckdb.connect(config=offline)
    database.execute("SET enable_progress_bar = false")
    return database


def literal(text: str) -> str:
    """`text` as a SQL string, for the places where DuckDB takes no parameter."""
    return "'" + text.replace("'", "''") + "'"


def export(store: Store, *catalogs: Catalog) -> None:
    """Leave the views beside the manifests as a script, for people who have DuckDB but not this package."""
    statements = [f"SET VARIABLE root = {literal(store.files.root.rstrip('/') + '/')};"]
    with scratch() as database:
        for table, files in _published(store, catalogs):
            rows = _scan(files) if files else _nothing(database, table)
            statements.append(f"CREATE OR REPLACE VIEW {table.name} AS {rows};")
    script = "\n".join([*statements, _derived(catalogs)])
    store.files.put(f"experiments/{store.experiment}/views.sql", script.encode())


@contextmanager
def connect(store: Store, *catalogs: Catalog) -> Iterator[duckdb.DuckDBPyConnection]:
    """Arrow reads the files: unlike DuckDB, it verifies checksums and needs no extension for S3."""
    with scratch() as database:
        for table, files in _published(store, catalogs):
            database.register(table.name, Shards(store.files, files, table.schema))
        database.execute(_derived(catalogs))
        try:
            yield database
        except (duckdb.Error, OSError, pa.ArrowException) as error:
            if not re.search("arrow_scan|IOError|Parquet input source", str(error)):
                raise InputError(str(error)) from error
            faults = store.faults([name for _, files in _published(store, catalogs) for name in files])
            raise InputError(faults[0] if faults else str(error)) from error


def query(database: duckdb.DuckDBPyConnection, sql: str, *parameters: Any) -> pa.Table:
    result = database.sql(sql, params=parameters or None)
    return pa.table({}) if result is None else result.to_arrow_table()


def _published(store: Store, catalogs: Sequence[Catalog]) -> list[tuple[Table, list[str]]]:
    """Each table with the names of its files."""
    names: dict[str, dict[str, None]] = defaultdict(dict)
    for manifest in filter(store.is_current, store.manifests()):
        for shard in manifest.shards:
            names[shard.table][store.shard_name(shard.table, shard.key)] = None
    tables = [table for catalog in catalogs for table in catalog.tables]
    files = store.files.each(lambda t: store.log_names(t) if t.log else list(names[t.name]), tables)
    return list(zip(tables, files, strict=True))


def _derived(catalogs: Sequence[Catalog]) -> str:
    return "\n".join(path.read_text(encoding="utf-8") for catalog in catalogs for path in catalog.views)


def _scan(files: Sequence[str]) -> str:
    listed = ", ".join(map(literal, files))
    paths = f"list_transform([{listed}], lambda name: getvariable('root') || name)"
    return f"FROM read_parquet({paths}, hive_partitioning = false)"


def _nothing(database: duckdb.DuckDBPyConnection, table: Table) -> str:
    empty = database.from_arrow(table.schema.empty_table())
    columns = ", ".join(f'NULL::{kind} AS "{n}"' for n, kind in zip(empty.columns, empty.types, strict=True))
    return f"SELECT {columns} WHERE false"
