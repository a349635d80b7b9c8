"""DuckDB views over one experiment, as a connection or as a script for plain DuckDB."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import duckdb
import pyarrow as pa

from unsettled.errors import InputError
from unsettled.store.schema import Catalog, Table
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


def script(store: Store, *catalogs: Catalog) -> str:
    """SQL that defines every view of the catalogs over what the experiment has published."""
    names = defaultdict(list)
    for manifest in store.manifests():
        if store.is_current(manifest):
            for shard in manifest.shards:
                names[shard.table].append(store.shard_name(shard.table, shard.key))
    statements = [f"SET VARIABLE root = {literal(store.files.root.rstrip('/') + '/')};"]
    with scratch() as database:
        for catalog in catalogs:
            for table in catalog.tables:
                files = store.log_names(table) if table.log else list(dict.fromkeys(names[table.name]))
                rows = _scan(files) if files else _nothing(database, table)
                statements.append(f"CREATE OR REPLACE VIEW {table.name} AS {rows};")
            statements += [path.read_text(encoding="utf-8") for path in catalog.views]
    return "\n".join(statements)


def export(store: Store, *catalogs: Catalog) -> None:
    """Leave the views beside the manifests, for people who have DuckDB but not this package."""
    store.files.put(f"experiments/{store.experiment}/views.sql", script(store, *catalogs).encode())


@contextmanager
def connect(store: Store, *catalogs: Catalog) -> Iterator[duckdb.DuckDBPyConnection]:
    with scratch() as database:
        if not store.files.is_local:
            from fsspec.implementations.arrow import ArrowFSWrapper

            database.register_filesystem(ArrowFSWrapper(store.files.filesystem))
        try:
            database.execute(script(store, *catalogs))
            yield database
        except duckdb.Error as error:
            in_store = f"{store.files.root}/shards/" in str(error)
            advice = "\nA shard is missing or damaged: `unsettled status` names it." if in_store else ""
            raise InputError(f"{error}{advice}") from error


def query(database: duckdb.DuckDBPyConnection, sql: str, *parameters: Any) -> pa.Table:
    result = database.sql(sql, params=parameters or None)
    return pa.table({}) if result is None else result.to_arrow_table()


def _scan(files: Sequence[str]) -> str:
    listed = ", ".join(map(literal, files))
    paths = f"list_transform([{listed}], lambda name: getvariable('root') || name)"
    return f"FROM read_parquet({paths}, hive_partitioning = false)"


def _nothing(database: duckdb.DuckDBPyConnection, table: Table) -> str:
    empty = database.from_arrow(table.schema.empty_table())
    columns = ", ".join(f'NULL::{kind} AS "{n}"' for n, kind in zip(empty.columns, empty.types, strict=True))
    return f"SELECT {columns} WHERE false"
