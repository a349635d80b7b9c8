"""The paper's public release."""

from pathlib import Path

import pyarrow as pa

from unsettled.api.store import sql
from unsettled.api.workspace import working
from unsettled.config import Config, configure
from unsettled.early_exit.release import importer


def import_release(config: Config, path: str | Path) -> pa.Table:
    """Read a clone of the release, or a tar or zip of one. Returns the counts by model and split."""
    unseen = {model.id: name in config.collect.unseen_models for name, model in config.models.items()}
    probes = configure("experiment=paper").collect.probes
    design = importer.Design(unseen, config.benchmarks, config.collect.seeds, probes)
    with working(config) as cluster:
        importer.import_release(cluster.store, Path(path).expanduser(), design)
    return sql(
        config,
        """SELECT model, split, count(*) AS environments, sum(problems)::BIGINT AS expected,
                  coalesce(sum(stored), 0)::BIGINT AS trajectories
           FROM environments
           LEFT JOIN (SELECT model, benchmark, seed, split, count(*) AS stored FROM trajectories GROUP BY ALL)
           USING (model, benchmark, seed, split)
           GROUP BY model, split ORDER BY model, list_position(['train', 'dev', 'test'], split)""",
    )
