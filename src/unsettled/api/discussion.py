"""The discussion study. Each step imports only what it needs, since `estimate` and `theory` are quick."""

from pathlib import Path

import pyarrow as pa

from unsettled.config import Config


def discuss(config: Config) -> pa.Table:
    """Run the discussions that the store lacks, and return their estimates: one row per setting."""
    from unsettled.api.workspace import working
    from unsettled.discussion.study import run_study

    with working(config) as cluster:
        run_study(cluster, config.discussion, config.engine, config.models)
        return estimate(config)


def estimate(config: Config, log: str | Path | None = None) -> pa.Table:
    """One row per setting, from a log or else from the experiment's stored discussions."""
    return estimate_all(config, log)["estimates"]


def estimate_all(config: Config, log: str | Path | None = None) -> dict[str, pa.Table]:
    """`estimates`, and the comparisons across settings: `shares`, `effects` and `correlations`.

    Those of the store are also published as views. Reading a log stores nothing.
    """
    if log is not None:
        from unsettled.discussion.estimation.analysis import analyse
        from unsettled.discussion.estimation.logs import read_log

        return analyse(read_log(Path(log).expanduser()), config.estimate, str(log))

    from unsettled.api.workspace import working
    from unsettled.discussion.estimation.stored import estimate_store

    with working(config) as cluster:
        return estimate_store(cluster.store, config.estimate)


def theory(config: Config) -> pa.Table:
    """Thresholds, the phase boundary and predicted accuracy: one row for each value of `theory.c`."""
    from unsettled.discussion.theory.predictions import predictions

    numbers = pa.schema(dict.fromkeys(("c_star", "c_jump", "p_star"), pa.float64()))  # even if all are null
    rows = pa.Table.from_pylist(predictions(config.theory))
    return rows.cast(pa.schema(numbers.field(f.name) if f.name in numbers.names else f for f in rows.schema))
