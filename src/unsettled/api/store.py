"""Looking at what is stored."""

import logging
from itertools import count

import pyarrow as pa

from unsettled.api.workspace import CATALOGS, open_store, views
from unsettled.config import Config
from unsettled.errors import InputError
from unsettled.store import database
from unsettled.store.manifest import Manifest
from unsettled.store.store import Store

log = logging.getLogger(__name__)

# For each study, its stages in order with the command that makes each.
STAGES = {
    "early_exit": {
        "traces": "`import` or `collect`",
        "sweep": "`sweep`",
        "seal": "`seal`",
        "confirm": "`confirm`",
    },
    "discussion": {"discussion": "`discuss`", "discussion_estimates": "`estimate`"},
    "debate": {"debate": "`debate`"},
}


def sql(config: Config, query: str) -> pa.Table:
    """Run a DuckDB query over the experiment's views."""
    store = open_store(config)
    manifests = store.manifests()
    if not manifests and store.experiment not in store.experiments():
        log.warning(
            "Experiment %s has nothing under %s.%s",
            store.experiment,
            store.files.root,
            store.suggest_others(),
        )
    if stale := [manifest.stage for manifest in manifests if not store.is_current(manifest)]:
        log.warning("Stale, and left out of the views: %s. See `unsettled status`.", ", ".join(stale))
    with views(config) as connection:
        return _with_distinct_names(database.query(connection, query))


def _with_distinct_names(table: pa.Table) -> pa.Table:
    """As DuckDB names a subquery's columns: n, n_1. A row of JSON would keep only the last of one name."""
    names: list[str] = []
    for name in table.column_names:
        numbered = (f"{name}_{number}" for number in count(1))
        taken = {*names, *table.column_names}
        names.append(next(n for n in numbered if n not in taken) if name in names else name)
    return table.rename_columns(names)


def status(config: Config) -> pa.Table:
    """One row per stage: whether it is complete, partial, stale, damaged or missing, and why.

    Every stored file of the experiment is read, so that completeness does not rest on a marker.
    """
    store = open_store(config)
    manifests = {manifest.stage: manifest for manifest in store.manifests()}
    rows = {
        stage: ("missing", f"run {command}")
        for study in config.experiment.studies
        for stage, command in STAGES.get(study, {}).items()
    }
    hashes = _hashes(config, "sweep") if "sweep" in manifests else {}
    hashes |= _hashes(config, "debate") if "debate" in manifests else {}
    rows |= {stage: _state(store, manifest, hashes) for stage, manifest in manifests.items()}
    for table in (table for catalog in CATALOGS for table in catalog.tables if table.log):
        if faults := store.faults(store.log_names(table)):
            rows[table.name] = "damaged", _first(faults)
    states, details = ([row[i] for row in rows.values()] for i in range(2))
    return pa.table({"stage": list(rows), "state": states, "detail": details})


def _state(store: Store, manifest: Manifest, hashes: dict[str, str]) -> tuple[str, str]:
    if faults := store.faults([store.shard_name(shard.table, shard.key) for shard in manifest.shards]):
        return "damaged", _first(faults)
    if changed := [name for name, value in hashes.items() if manifest.settings.get(name, value) != value]:
        return "stale", f"changed since: {', '.join(changed)}"
    if not store.is_current(manifest):
        return "stale", f"derived from an earlier {' or '.join(manifest.requires)}; run it again"
    if manifest.missing:
        return "partial", _first(list(manifest.missing))
    return "complete", f"{len(manifest.shards):,} shards"


def _hashes(config: Config, stage: str) -> dict[str, str]:
    from unsettled.api import debate, early_exit

    try:
        return debate.hashes(config) if stage == "debate" else early_exit.protocol(config).hashes
    except InputError as error:
        log.warning("The stored %s cannot be compared with this configuration: %s", stage, error)
        return {}


def _first(findings: list[str]) -> str:
    return findings[0] + (f" ({len(findings) - 1:,} more)" if len(findings) > 1 else "")
