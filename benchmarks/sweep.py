"""Replay and the whole `sweep` command, on the release's train and dev trajectories."""

import random
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np

import unsettled
from benchmarks.harness import Figure, best_of, run_python, watch_python
from tests.support import plain_replay
from unsettled.api.early_exit import protocol
from unsettled.api.workspace import working
from unsettled.early_exit import grades, metrics, recorded, replay
from unsettled.early_exit.rules.probes import COLUMNS

SAMPLED_RULES = 60
EMPTY_RAY = """
import sys, unsettled
from unsettled.cluster import Cluster
from unsettled.settings import RaySettings
from unsettled.store.store import Store
with Cluster(RaySettings(None, None, {}), Store.open(sys.argv[1], "empty")) as cluster:
    cluster.start()
"""


def measure(release: Path) -> list[Figure]:
    with tempfile.TemporaryDirectory() as root:
        settings = "experiment=paper", f"storage.root={root}"
        peak_mb = max(
            watch_python("-m", "unsettled", *words, *settings) for words in (["import", release], ["sweep"])
        )

        def sweep() -> float:
            for derived in ("rule_metrics", "rules"):
                shutil.rmtree(Path(root, "shards", derived))
            return run_python("-m", "unsettled", "sweep", *settings).wall_s

        sweep_s, ray_s = np.median(
            [(sweep(), run_python("-c", EMPTY_RAY, root).wall_s) for _ in range(5)], axis=0
        )
        fast_s, plain_s = _replay(unsettled.configure(*settings))
    return [
        Figure("Replay in memory", fast_s, plain_s, "CPU s", "a plain loop per rule", "at least 500"),
        Figure("`sweep` on stored grades", sweep_s, ray_s, "s", "an empty local Ray", "at least 0.5"),
        Figure("Largest process of `import` and `sweep`", peak_mb, 1024, "MB", "the limit", "above 1"),
    ]


def _replay(config) -> tuple[float, float]:
    planned = protocol(config)
    with working(config) as cluster:
        keys = grades.grade(cluster, planned.judges, planned.development)
    loaded = [
        (some, e.answer_shape)
        for e in planned.development
        for some in recorded.load(
            cluster.store, e, keys[e.place.benchmark, e.place.split], ["dense", "events", "deer"]
        )
    ]
    groups = [group for block in metrics.blocks(planned.rules) for group in block.groups]
    fast_s = best_of(3, lambda: [replay.totals(groups, some) for some, _ in loaded], time.process_time)

    plain = [(trajectory, shape) for some, shape in loaded for trajectory in _as_dicts(some)]
    sample = [rule.grid() for rule in random.Random(0).sample(planned.rules, SAMPLED_RULES)]
    plain_s = best_of(
        1, lambda: [[plain_replay.replay(r, *t) for t in plain] for r in sample], time.process_time
    )
    return fast_s, plain_s * len(planned.rules) / len(sample)


def _as_dicts(some: replay.Recorded) -> list[dict]:
    made = [
        {"tokens": tokens, "correct": correct, "banks": {"dense": [], "events": [], "deer": []}}
        for tokens, correct in zip(some.tokens.tolist(), some.correct.tolist(), strict=True)
    ]
    rows = some.probes.table.select(COLUMNS).to_pylist()
    for row, owner, correct in zip(rows, some.probes.trajectory, some.probe_correct.tolist(), strict=True):
        made[owner]["banks"][row["bank"]].append(row | {"correct": correct})
    return made
