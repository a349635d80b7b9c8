"""The quick start's discussions on the small model, and `estimate` on simulated logs and stores."""

import asyncio
import itertools
import tempfile
from pathlib import Path

import numpy as np

import unsettled
from benchmarks.harness import Figure, Usage, best_of, run_python
from tests.support.discussions import simulated_log, write_log
from unsettled.api.workspace import open_store, working
from unsettled.discussion.shards import fill
from unsettled.discussion.study import batches_of
from unsettled.discussion.tables import DISCUSSION, TURNS
from unsettled.discussion.tasks.sources import load_tasks
from unsettled.discussion.theory.rates import Rates
from unsettled.engines.caller import open_caller
from unsettled.store.manifest import Manifest
from unsettled.store.store import Store

WARM_UP = ("discussion.seed=1", "discussion.rounds=1", "discussion.tasks.hidden_profile.informed=1")
ROWS_PER_SHARD = 160  # eight tasks


def measure() -> list[Figure]:
    return [*study(), *estimates()]


def study() -> list[Figure]:
    """Both sides start with the model loaded, and both have its prefix cache."""
    with tempfile.TemporaryDirectory() as root:
        config = unsettled.configure(f"storage.root={root}/together")
        with working(config):
            unsettled.discuss(unsettled.configure(f"storage.root={root}/together", *WARM_UP))
            together_s = best_of(1, lambda: unsettled.discuss(config))
        in_turn_s = asyncio.run(_in_turn(unsettled.configure(f"storage.root={root}/in_turn")))
    return [
        Figure("`discuss` on Ray", together_s, in_turn_s, "s", "the same calls one at a time", "at least 3")
    ]


class _OneAtATime(asyncio.Lock):
    async def before(self, *_) -> None:
        await self.acquire()

    def after(self, _) -> None:
        self.release()


async def _in_turn(config) -> float:
    batches = batches_of(config.discussion, config.engine, config.models, load_tasks(config.discussion))
    async with open_caller(config.engine, list(config.models.values()), open_store(config)) as caller:
        clock = asyncio.get_running_loop().time
        started = clock()
        for numbered in enumerate(batches):
            _, failure = await fill(caller.metered(_OneAtATime()), numbered)
            assert not failure, failure
        return clock() - started


def estimates() -> list[Figure]:
    """Whole commands, start-up included."""
    figures = []
    with tempfile.TemporaryDirectory() as folder:
        for name, run, small, large in (
            ("a log with ten times the settings", _from_log, (10, 120), (100, 120)),
            ("a log with ten times the teams", _from_log, (1, 1200), (1, 12_000)),
            ("a store with ten times the teams", _from_store, (1, 1200), (1, 12_000)),
        ):
            before, after = (run(Path(folder), _rows(*size)) for size in (small, large))
            if large[0] > 1:
                each_s = after.cpu_s / large[0]
                figures.append(
                    Figure("`estimate`, each of 100 settings", each_s, 0.2, "CPU s", "the limit", "above 1")
                )
            against = "{} times that of the smaller"
            figures += [
                Figure(
                    f"`estimate` on {name}",
                    after.cpu_s,
                    12 * before.cpu_s,
                    "CPU s",
                    against.format(12),
                    "above 1",
                ),
                Figure(
                    "Its peak memory", after.peak_mb, 2 * before.peak_mb, "MB", against.format(2), "above 1"
                ),
            ]
    return figures


def _rows(settings: int, tasks: int):
    """Half of the settings have four answers, whose teams are simulated for the prediction."""
    rng = np.random.default_rng(0)
    for number in range(settings):
        rates = Rates(*rng.uniform((0.1, 0.1, 0.3, 0.55), (0.85, 0.9, 0.9, 0.95)))
        names = {"model": f"m{number // 4}", "benchmark": f"b{number % 4}"}
        yield from simulated_log(rates, rng, tasks=tasks, options=4 - number % 2 * 2, **names)


def _from_log(folder: Path, rows) -> Usage:
    log = write_log(folder / "log.jsonl", rows)
    return run_python("-m", "unsettled", "estimate", log, f"storage.root={folder}")


def _from_store(folder: Path, rows) -> Usage:
    root = tempfile.mkdtemp(dir=folder)
    store, shards = Store.open(root, "quickstart"), []
    while some := list(itertools.islice(rows, ROWS_PER_SHARD)):
        shards.append(store.write(TURNS, str(len(shards)), TURNS.from_rows(some)))
    store.publish(Manifest(DISCUSSION, tuple(shards)))
    return run_python("-m", "unsettled", "estimate", f"storage.root={root}")
