"""The quick start's discussions on the small model, and `estimate` on simulated logs and stores."""

import asyncio
import csv
import itertools
import os
import tempfile
from collections.abc import Iterator
from functools import partial
from importlib.resources import files
from pathlib import Path

import numpy as np

import unsettled
from benchmarks.harness import Figure, best_of, watch_python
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
WORD_PROBLEMS = 4
ROWS_PER_SHARD = 160  # eight tasks
GROWTH = {"settings": ((10, 120), (100, 120)), "teams": ((1, 1200), (1, 12_000))}  # (settings, tasks in each)


def measure() -> Iterator[Figure]:
    yield from study()
    yield from estimates()


def study() -> Iterator[Figure]:
    """Both sides start with the model loaded, and both have its prefix cache.

    Batching shares the steps that decode, and saves nothing on a prompt once the cores are full. A schema
    forces all but a token or two of a choice between names, so that study is mostly prompts.
    """
    with tempfile.TemporaryDirectory() as root:
        path = write_log(Path(root, "problems.jsonl"), _word_problems())
        designs = {
            "word problems with free answers": ("task=custom", f"discussion.tasks.custom.path={path}"),
            "the hidden profile, a choice of two names": (),
        }
        together_s = {}
        with working(warm_up := unsettled.configure(f"storage.root={root}/together", *WARM_UP)):
            unsettled.discuss(warm_up)
            for name, design in designs.items():
                config = unsettled.configure(f"storage.root={root}/together", *design)
                together_s[name] = best_of(1, partial(unsettled.discuss, config))
        for name, design in designs.items():
            in_turn_s = asyncio.run(_in_turn(unsettled.configure(f"storage.root={root}/in_turn", *design)))
            against = "the same calls one at a time, warm cache"
            yield Figure(f"`discuss` on {name}", together_s[name], in_turn_s, "s", against, "at least 3")


def _word_problems() -> Iterator[dict[str, object]]:
    """The first of the quick start's."""
    with files("unsettled.early_exit.collection").joinpath("quickstart.csv").open(encoding="utf-8") as file:
        for number, row in enumerate(itertools.islice(csv.DictReader(file), WORD_PROBLEMS)):
            yield {"id": number, "question": row["problem"], "answer": row["reference"]}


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


def estimates() -> Iterator[Figure]:
    """Whole commands, start-up included."""
    for (source, write), (grown, sizes) in itertools.product(
        {"a log": _log, "a store": _store}.items(), GROWTH.items()
    ):
        name = f"{source} with ten times the {grown}"
        (small_s, small_mb), (large_s, large_mb) = (_estimate(write, *size) for size in sizes)
        if (settings := sizes[1][0]) > 1:
            each = f"`estimate` on {source}, each of {settings} settings"
            yield Figure(each, large_s / settings, 0.2, "CPU s", "the limit", "above 1")
        yield Figure(f"`estimate` on {name}", large_s, small_s, "CPU s", "the smaller one", "above 1/12")
        yield Figure(f"Peak memory on {name}", large_mb, small_mb, "MB", "the smaller one", "above 1/2")


def _estimate(write, settings: int, tasks: int) -> tuple[float, float]:
    """CPU seconds and peak megabytes."""
    with tempfile.TemporaryDirectory() as root:
        command = "-m", "unsettled", "estimate", f"storage.root={root}", *write(root, _rows(settings, tasks))
        before, peak_mb, after = os.times(), watch_python(*command), os.times()
    cpu_s = after.children_user + after.children_system - before.children_user - before.children_system
    return cpu_s, peak_mb


def _rows(settings: int, tasks: int):
    """Half of the settings have four answers, whose teams are simulated for the prediction."""
    rng = np.random.default_rng(0)
    for number in range(settings):
        rates = Rates(*rng.uniform((0.1, 0.1, 0.3, 0.55), (0.85, 0.9, 0.9, 0.95)))
        names = {"model": f"m{number // 4}", "benchmark": f"b{number % 4}"}
        yield from simulated_log(rates, rng, tasks=tasks, options=4 - number % 2 * 2, **names)


def _log(root: str, rows) -> list[Path]:
    return [write_log(Path(root, "log.jsonl"), rows)]


def _store(root: str, rows) -> list[Path]:
    store, shards = Store.open(root, "quickstart"), []
    while some := list(itertools.islice(rows, ROWS_PER_SHARD)):
        shards.append(store.write(TURNS, str(len(shards)), TURNS.from_rows(some)))
    store.publish(Manifest(DISCUSSION, tuple(shards)))
    return []
