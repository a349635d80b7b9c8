"""The driver of a collection: hand out jobs, gather their results into shards, and publish what is whole."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from typing import cast

import pyarrow as pa
import pyarrow.compute as pc

from unsettled.cluster import Cluster
from unsettled.early_exit.collection import job, preflight
from unsettled.early_exit.collection.job import Done, Failed, Job
from unsettled.early_exit.collection.plan import Lot, Plan, make_plan
from unsettled.early_exit.collection.recipe import Setup, bank_key
from unsettled.early_exit.tables import PROBES, TRAJECTORIES
from unsettled.early_exit.traces import Batch
from unsettled.engines.pool import find_room, run_jobs
from unsettled.engines.settings import ModelProfile
from unsettled.errors import InputError
from unsettled.progress import progress
from unsettled.store.schema import Table
from unsettled.store.store import Store

log = logging.getLogger(__name__)

MOST_FAILURES_IN_A_ROW = 100  # then the engine is taken to be down
PUBLISH_EVERY_S = 30


def collect(cluster: Cluster, setup: Setup) -> None:
    """Do what the store lacks. If calls fail for good, the rest is published and InputError names them."""
    store = cluster.store
    plan = make_plan(setup, store)
    preflight.check_engine(setup, plan)
    preflight.check_models(setup, plan)
    for model in plan.work():  # the last model's lack of room must not show only after hours on the first
        cluster.start()
        find_room(cluster.settings, setup.engine, [model])
    for lot in plan.lots:
        if lot.outdated:
            _revise(store, lot)
    failures = []
    for model, lots in plan.work().items():
        failures += _collect_model(cluster, setup, plan, model, lots)
    plan.publish(store, setup.collect.banks)
    if failures:
        raise InputError(
            f"{len(failures):,} of the trajectories could not be completed, first {failures[0]}. "
            "The others are stored, and the `calls` view has every attempt. A rerun retries just these."
        )


def _collect_model(
    cluster: Cluster, setup: Setup, plan: Plan, model: ModelProfile, lots: list[Lot]
) -> list[str]:
    """Returns the reasons for which trajectories failed."""
    store, failures, in_a_row, published_at = cluster.store, [], 0, -math.inf
    waiting: dict[int, list[Done | Failed]] = defaultdict(list)
    outcomes = cast(Generator, run_jobs(cluster, setup.engine, [model], job.run, _jobs(store, lots)))
    total = sum(len(lot.problems) for lot in lots)
    with progress(f"Trajectories of {model.id}", total) as advance, closing(outcomes):
        for outcome in outcomes:
            advance(1)
            if isinstance(outcome, Failed):
                log.warning("%s", outcome.reason)
                failures.append(outcome.reason)
            in_a_row = in_a_row + 1 if isinstance(outcome, Failed) else 0
            if in_a_row >= MOST_FAILURES_IN_A_ROW:
                raise InputError(
                    f"{in_a_row} trajectories failed in a row, last {outcome.reason}. "
                    "What is stored is kept. Run the command again once the engine works."
                )
            lot = lots[outcome.lot]
            waiting[outcome.lot].append(outcome)
            if len(waiting[outcome.lot]) == len(lot.problems):
                _gather(store, lot, [done for done in waiting.pop(outcome.lot) if isinstance(done, Done)])
                if lot.batch and time.monotonic() - published_at > PUBLISH_EVERY_S:
                    plan.publish(store, setup.collect.banks)
                    published_at = time.monotonic()
    return failures


def _jobs(store: Store, lots: Sequence[Lot]) -> Iterator[Job]:
    for number, lot in enumerate(lots):
        rows = store.read(TRAJECTORIES, [lot.batch.key]) if lot.batch else None
        banks = tuple(lot.lacking)
        for index, problem in enumerate(lot.problems):
            yield Job(number, lot.recipe, problem, banks, None if rows is None else rows.take([index]))


def _gather(store: Store, lot: Lot, done: list[Done]) -> None:
    """Write the lot's shards in place of its drafts."""
    order = {problem.problem_id: index for index, problem in enumerate(lot.problems)}
    done = sorted(done, key=lambda result: order[result.problem_id])
    if not done or (lot.batch and len(done) < len(lot.problems)):  # a bank is whole or absent
        return
    if lot.batch is None:
        lot.problems = [lot.problems[order[result.problem_id]] for result in done]
        lot.batch = _write_trajectories(store, lot, pa.concat_tables(result.trajectory for result in done))
    for bank in lot.lacking:
        key = bank_key(lot.batch.key, lot.recipe.bank_digest(bank))
        store.write(PROBES, key, pa.concat_tables(d.probes[bank.name] for d in done).combine_chunks())
        lot.batch.banks[bank.name] = key
    _discard_drafts(store, done)


def _write_trajectories(store: Store, lot: Lot, rows: pa.Table) -> Batch:
    references = pa.array([problem.reference for problem in lot.problems])
    rows = rows.set_column(rows.schema.get_field_index("reference"), "reference", references)
    batch = Batch(lot.recipe.place, lot.recipe.key(lot.problems, rows["text"].to_pylist()), len(rows))
    store.write(TRAJECTORIES, batch.key, rows.combine_chunks())
    return batch


def _revise(store: Store, lot: Lot) -> None:
    """Carry a batch over an edit of the problems' file, so that a corrected reference costs no generation."""
    assert lot.batch
    old, rows = lot.batch, store.read(TRAJECTORIES, [lot.batch.key])
    rows = rows.filter(
        pc.is_in(rows["problem_id"], pa.array([p.problem_id for p in lot.problems], pa.int64()))
    )
    lot.batch, lot.outdated = _write_trajectories(store, lot, rows), False
    for name, key in old.banks.items():
        probes = store.read(PROBES, [key])
        lot.batch.banks[name] = bank_key(lot.batch.key, key.rpartition("-")[2])
        kept = probes.filter(pc.is_in(probes["trajectory_id"], rows["trajectory_id"].combine_chunks()))
        store.write(PROBES, lot.batch.banks[name], kept)


def _discard_drafts(store: Store, done: Sequence[Done]) -> None:
    def discard(draft: tuple[Table, str]) -> None:
        with suppress(InputError):  # a draft that stays costs only space
            store.files.remove(store.shard_name(draft[0].name, draft[1]))

    store.files.each(discard, [draft for result in done for draft in result.drafts])
