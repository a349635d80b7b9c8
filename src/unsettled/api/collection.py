"""Trajectories and probe banks: generated, or added to traces that you bring."""

from pathlib import Path

import pyarrow as pa

from unsettled.api.store import sql
from unsettled.api.workspace import open_store, working
from unsettled.config import Config
from unsettled.early_exit.collection import collector, estimate, recorded
from unsettled.early_exit.collection.recipe import Setup
from unsettled.errors import InputError

_STORED = """
SELECT model, benchmark, split, count(*) AS trajectories, count(*) FILTER (finished) AS finished,
       sum(tokens)::BIGINT AS tokens, coalesce(sum(probes), 0)::BIGINT AS probes,
       coalesce(sum(probe_tokens), 0)::BIGINT AS probe_tokens
FROM trajectories
LEFT JOIN (
    SELECT trajectory_id, count(*) AS probes, sum(output_tokens) AS probe_tokens FROM probes GROUP BY ALL
) USING (trajectory_id)
GROUP BY model, benchmark, split ORDER BY model, benchmark, list_position(['train', 'dev', 'test'], split)
"""


def collect(config: Config) -> pa.Table:
    """Generate and probe whatever is not yet stored. Returns the counts by model, benchmark and split."""
    setup = _setup(config)
    with working(config) as cluster:
        collector.collect(cluster, setup)
    return sql(config, _STORED)


def plan_collection(config: Config, mean_tokens: int | None = None) -> pa.Table:
    """The calls and tokens that `collect` still needs, if trajectories run to `mean_tokens` or the budget."""
    if mean_tokens is not None and mean_tokens < 1:
        raise InputError("the mean length of a trajectory must be at least 1 token")
    return estimate.estimate(_setup(config), open_store(config), mean_tokens)


def import_traces(config: Config, path: str | Path) -> pa.Table:
    """Store a JSONL, JSON, CSV or Parquet file of recorded traces. Returns the counts, as `collect` does."""
    setup = _setup(config)
    with working(config) as cluster:
        recorded.import_traces(cluster.store, setup, Path(path).expanduser())
    return sql(config, _STORED)


def _setup(config: Config) -> Setup:
    experiment = config.experiment
    if experiment.traces_from != experiment.name:
        raise InputError(
            f"experiment {experiment.name} only replays the traces of {experiment.traces_from}. "
            "Collect or import them under that experiment."
        )
    return Setup(config.engine, config.models, config.benchmarks, config.collect)
