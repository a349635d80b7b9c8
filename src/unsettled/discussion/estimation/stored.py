"""Estimates of the discussions in the store, published beside them."""

from collections.abc import Iterator

import pyarrow as pa

from unsettled.discussion.estimation import logs
from unsettled.discussion.estimation.analysis import analyse
from unsettled.discussion.settings import EstimateSettings
from unsettled.discussion.tables import DISCUSSION, ESTIMATES, RESULTS, TURNS
from unsettled.errors import InputError
from unsettled.store.identity import digest
from unsettled.store.manifest import Manifest, Shard
from unsettled.store.store import Store

METHOD = 3  # raise it with any change to the estimators, so that stored estimates are made again


def estimate_store(store: Store, settings: EstimateSettings) -> dict[str, pa.Table]:
    source = store.manifest(DISCUSSION)
    if source is None:
        raise InputError(
            f"experiment {store.experiment} holds no discussion. Run `unsettled discuss`, or name a log."
        )
    key = digest(METHOD, source.identity, source.missing, settings)
    if not all(store.has(table, key) for table in RESULTS.values()):
        name = f"experiment {store.experiment}"
        results = analyse(logs.turns(_rows(store, source)), settings, name, bool(source.missing))
        for name, table in RESULTS.items():
            store.write(table, key, results[name])
    shards = tuple(Shard(table.name, key) for table in RESULTS.values())
    store.publish(Manifest(ESTIMATES, shards, vars(settings), {DISCUSSION: source.identity}))
    return {name: store.read(table, [key]) for name, table in RESULTS.items()}


def _rows(store: Store, source: Manifest) -> Iterator[tuple[str, logs.TurnRow]]:
    for shard in source.of(TURNS.name):
        place = store.shard_name(shard.table, shard.key)
        for row in store.read(TURNS, [shard.key], list(logs.TurnRow.model_fields)).to_pylist():
            yield place, logs.TurnRow.model_validate(row)
