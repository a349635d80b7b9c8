"""The store, the views and the Ray that a configuration names."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar

import duckdb

from unsettled.cluster import Cluster
from unsettled.config import Config
from unsettled.debate import tables as debate
from unsettled.discussion import tables as discussion
from unsettled.early_exit import tables as early_exit
from unsettled.early_exit.diagnostics import tables as diagnostics
from unsettled.early_exit.live import tables as live
from unsettled.engines import ledger
from unsettled.errors import InputError
from unsettled.store import database
from unsettled.store.schema import Catalog
from unsettled.store.store import Store

# In order: a catalog's views may read the ones above it.
CATALOGS: list[Catalog] = [
    ledger.CATALOG,
    early_exit.CATALOG,
    live.CATALOG,
    diagnostics.CATALOG,
    discussion.CATALOG,
    debate.CATALOG,
]

_cluster: ContextVar[Cluster | None] = ContextVar("cluster", default=None)


def open_store(config: Config) -> Store:
    return Store.open(config.storage.root, config.experiment.name, {"traces": config.experiment.traces_from})


def views(config: Config) -> AbstractContextManager[duckdb.DuckDBPyConnection]:
    return database.connect(open_store(config), *CATALOGS)


@contextmanager
def working(config: Config) -> Iterator[Cluster]:
    """For a step that writes. Steps nested in one block share a Ray, which starts only if one needs it."""
    store = open_store(config)
    shared = _cluster.get()
    if shared and (shared.settings, shared.store) == (config.ray, store):
        yield shared
        return
    with Cluster(config.ray, store) as cluster:
        token = _cluster.set(cluster)
        try:
            yield cluster
        finally:
            _cluster.reset(token)
            with suppress(InputError):  # a full disk has been reported by the step itself
                if store.manifests():
                    database.export(store, *CATALOGS)
