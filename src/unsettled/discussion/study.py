"""Every team on every task, on the pool of engines. A rerun does only what the store lacks."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import groupby, takewhile

from unsettled.cluster import Cluster
from unsettled.discussion.design import arms_of, teams_of
from unsettled.discussion.settings import DiscussionSettings
from unsettled.discussion.shards import Batch, fill
from unsettled.discussion.tables import DISCUSSION, TASKS, TURNS
from unsettled.discussion.tasks.sources import load_tasks
from unsettled.discussion.tasks.task import Task
from unsettled.engines.pool import run_jobs
from unsettled.engines.settings import EngineSettings, ModelProfile
from unsettled.errors import InputError
from unsettled.progress import progress
from unsettled.store.identity import digest
from unsettled.store.manifest import Manifest, Shard
from unsettled.store.store import Store

PUBLISH_EVERY_S = 10


def batches_of(
    settings: DiscussionSettings,
    engine: EngineSettings,
    models: Mapping[str, ModelProfile],
    tasks: Mapping[str, Sequence[Task]],
) -> Iterator[Batch]:
    size = settings.tasks_per_shard
    for team in teams_of(settings, models):
        engines = tuple(engine.identity(model) for model in team.models)
        for benchmark, listed in tasks.items():
            for start in range(0, len(listed), size):
                yield Batch(settings, team, engines, benchmark, tuple(listed[start : start + size]))


def run_study(
    cluster: Cluster, settings: DiscussionSettings, engine: EngineSettings, models: Mapping[str, ModelProfile]
) -> None:
    store, tasks = cluster.store, load_tasks(settings)
    batches = list(batches_of(settings, engine, models, tasks))
    stored = [batch.stored(store) for batch in batches]
    whole = 1 + len(arms_of(settings))
    to_do = [(number, batch) for number, batch in enumerate(batches) if len(stored[number]) < whole]
    failures: list[str] = []

    def publish() -> None:
        lacking = sum(len(b.tasks) for b, keys in zip(batches, stored, strict=True) if len(keys) < whole)
        shards = [_task_shard(store, benchmark, listed) for benchmark, listed in tasks.items()]
        shards += [Shard(TURNS.name, key) for keys in stored for key in keys]
        missing = (f"discussions of {lacking} tasks; run `discuss` again",) if lacking else ()
        store.publish(Manifest(DISCUSSION, tuple(shards), asdict(settings), missing=missing))

    published_at = time.monotonic()
    try:
        with progress("Tasks discussed", sum(len(batch.tasks) for _, batch in to_do)) as advance:
            for members, group in groupby(to_do, lambda item: item[1].team.models):
                # After a failure, what is running may finish, and nothing new starts.
                items = takewhile(lambda _: not failures, group)
                for number, failure in run_jobs(cluster, engine, members, fill, items):
                    stored[number] = batches[number].stored(store)
                    if failure:
                        failures.append(failure)
                        continue
                    advance(len(batches[number].tasks))
                    if time.monotonic() - published_at > PUBLISH_EVERY_S:
                        publish()
                        published_at = time.monotonic()
    finally:
        if any(stored):  # a run that could not even start leaves the earlier results on view
            publish()
    if failures:
        raise InputError(f"{failures[0]}. What finished is stored: remove the cause and run `discuss` again.")


def _task_shard(store: Store, benchmark: str, tasks: Sequence[Task]) -> Shard:
    key = digest(benchmark, tasks)
    if not store.has(TASKS, key):
        store.write(TASKS, key, TASKS.from_rows(asdict(task) | {"benchmark": benchmark} for task in tasks))
    return Shard(TASKS.name, key)
