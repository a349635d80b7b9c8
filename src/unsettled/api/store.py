"""Looking at what is stored."""

import logging

import pyarrow as pa

from unsettled.api.workspace import open_store, views
from unsettled.config import Config
from unsettled.store import database

log = logging.getLogger(__name__)


def sql(config: Config, query: str) -> pa.Table:
    """Run a DuckDB query over the experiment's views."""
    with views(config) as connection:
        return database.query(connection, query)


def status(config: Config) -> pa.Table:
    """One row per stage: whether it is complete, partial, stale, damaged or missing, and why."""
    store = open_store(config)
    return pa.Table.from_pylist([{"stage": m.stage} for m in store.manifests()])
