"""A user's recorded traces, tokenized and stored as trajectories that `collect` can probe.

The file is read twice, for its problems and then for its traces, so that few traces are in memory at once.
"""

import itertools
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from unsettled.early_exit.collection.job import prompt_ids
from unsettled.early_exit.collection.preflight import check_template
from unsettled.early_exit.collection.problems import Problem, ProblemRow, split_rows
from unsettled.early_exit.collection.recipe import Setup
from unsettled.early_exit.collection.splits import canonical
from unsettled.early_exit.collection.stage import Stage
from unsettled.early_exit.collection.transcripts import (
    Entry,
    Trace,
    output,
    read_entries,
    too_long,
    trajectories,
)
from unsettled.early_exit.tables import TRAJECTORIES
from unsettled.early_exit.traces import Batch, Place
from unsettled.engines.tokenizer import load_tokenizer
from unsettled.errors import InputError
from unsettled.store.identity import digest
from unsettled.store.records import column_name
from unsettled.store.store import Store

log = logging.getLogger(__name__)

SOURCE = "recorded"
MOST_CHARS_PER_TOKEN = 32  # a text that is longer than a context of such tokens is refused untokenized
Problems = dict[tuple[str, str], Problem]  # by benchmark and text
Texts = dict[tuple[str, str, int], dict[int, str]]  # by model, benchmark and problem: each seed's digest


def import_traces(store: Store, setup: Setup, path: Path) -> None:
    """Add the file's traces to those imported before. None is visible until every row is accepted."""
    stage = Stage.read(store)
    if stage.sources - {SOURCE}:
        raise InputError(
            f"experiment {store.experiment} already holds other traces. To keep both, import these under "
            "another name: add experiment=custom experiment.name=NAME."
        )
    problems = _problems(setup, read_entries(setup, path), stage.problems)
    # The traces of a lost shard count as new, so importing their file again repairs it.
    batches = [batch for batch in stage.batches if store.has(TRAJECTORIES, batch.key)]
    plan, unanswered = {Place.of(row): row for row in stage.environments}, 0
    longest: Counter[str] = Counter()
    texts = _stored_texts(store, batches)
    new = _new_traces(setup, read_entries(setup, path), problems, texts)
    for traces in _by_place(new, setup.collect.batch_size):
        place, model = traces[0].place, traces[0].entry.model
        rows = TRAJECTORIES.from_rows(trajectories(load_tokenizer(setup.models[model]), traces))
        key = digest(place, [(t.problem, t.prompt, t.text, t.entry.row.is_finished) for t in traces])
        store.write(TRAJECTORIES, key, rows)
        batches.append(Batch(place, key, len(rows)))
        plan.setdefault(place, setup.environment(model, place, 0, SOURCE))
        longest[place.benchmark] = max(longest[place.benchmark], *rows["tokens"].to_pylist())
        ends = rows.select(["finished", "final_answer"]).to_pylist()
        unanswered += sum(end["finished"] and not end["final_answer"] for end in ends)

    stored: Counter[Place] = Counter()
    for batch in batches:
        stored[batch.place] += batch.trajectories
    for place, environment in plan.items():
        environment["problems"] = max(environment["problems"], stored[place])
        # The budget that they were recorded under is unknown, but no trace is longer than it.
        environment["budget"] = max(environment["budget"], longest[place.benchmark])
    _refuse_thin_seeds(path, plan, problems, texts)
    if unanswered:
        log.warning("%d finished traces give no final answer, and count as wrong.", unanswered)
    stage.environments, stage.problems, stage.batches = list(plan.values()), list(problems.values()), batches
    stage.publish(store, setup.collect.banks)


def _problems(setup: Setup, entries: Iterable[Entry], earlier: Sequence[Problem]) -> Problems:
    """New ones are numbered on from those that are there."""
    stated: dict[str, dict[tuple[object, ...], tuple[str, ProblemRow]]] = defaultdict(dict)
    strata = {name: set(map(column_name, b.stratify)) for name, b in setup.benchmarks.items()}
    for entry in entries:
        given = entry.row
        wanted = strata.get(entry.benchmark, set())
        cells = {name: cell for name, cell in (given.model_extra or {}).items() if name in wanted}
        row = ProblemRow(problem=given.problem, reference=given.reference, split=given.split, **cells)
        stated[entry.benchmark].setdefault((row.problem, row.reference, row.split), (entry.where, row))

    problems = {(problem.benchmark, problem.problem): problem for problem in earlier}
    for name, rows in stated.items():
        present = sorted({column for _, row in rows.values() for column in row.model_extra or ()})
        split_of = split_rows(rows.values(), present, setup.collect.splits, problems.values())
        was = {canonical(problem.problem): problem.split for problem in problems.values()}
        ids = itertools.count(sum(problem.benchmark == name for problem in earlier))
        for where, row in rows.values():
            split = split_of[canonical(row.problem)]
            if (before := was.get(canonical(row.problem), split)) != split:
                raise InputError(f"{where}: this problem is in {split} here, and was imported into {before}")
            if (name, row.problem) not in problems:
                problems[name, row.problem] = Problem(name, next(ids), split, row.problem, row.reference)
            if (other := problems[name, row.problem].reference) != row.reference:
                raise InputError(
                    f"{where}: the reference is {row.reference!r}, but an earlier one is {other!r}"
                )
    return problems


def _stored_texts(store: Store, batches: Iterable[Batch]) -> Texts:
    texts: Texts = defaultdict(dict)
    for batch in batches:
        place = batch.place
        for row in store.read(TRAJECTORIES, [batch.key], ["problem_id", "text"]).to_pylist():
            texts[place.model, place.benchmark, row["problem_id"]][place.seed] = digest(row["text"])
    return texts


def _new_traces(setup: Setup, entries: Iterable[Entry], problems: Problems, texts: Texts) -> Iterator[Trace]:
    """Without a `seed`, a problem's different traces are numbered from 0. Stored ones are skipped."""
    checked = set()
    for entry in entries:
        row, model = entry.row, setup.models[entry.model]
        problem, tokenizer = problems[entry.benchmark, row.problem], load_tokenizer(model)
        if entry.model in setup.collect.unseen_models and problem.split != "test":
            raise InputError(
                f"{entry.where}: {model.id} is an unseen model, and this is a {problem.split} problem"
            )
        if (
            len(row.problem + row.reasoning + (row.response or ""))
            > MOST_CHARS_PER_TOKEN * model.context_tokens
        ):
            raise too_long(entry, tokenizer)
        if model not in checked:
            check_template(tokenizer, row.problem)
            checked.add(model)
        prompt = prompt_ids(tokenizer, setup.template(entry.benchmark).replace("{problem}", row.problem))
        text, others = output(tokenizer, prompt, row), texts[model.id, entry.benchmark, problem.problem_id]
        if digest(text) in (others.values() if row.seed is None else [others.get(row.seed)]):
            continue
        if row.seed in others:
            raise InputError(f"{entry.where}: this problem already has another trace with seed {row.seed}")
        seed = next(n for n in itertools.count() if n not in others) if row.seed is None else row.seed
        others[seed] = digest(text)
        yield Trace(entry, Place(model.id, entry.benchmark, seed, problem.split), problem, prompt, text)


def _refuse_thin_seeds(
    path: Path, plan: Mapping[Place, dict[str, Any]], problems: Problems, texts: Texts
) -> None:
    """Environments weigh equally, so a seed that few problems have would let those decide the verdict."""
    split: dict[tuple[str, int], str] = {(p.benchmark, p.problem_id): p.split for p in problems.values()}
    traced = Counter((model, benchmark, split[benchmark, number]) for model, benchmark, number in texts)
    for place, environment in plan.items():
        if 2 * environment["problems"] < (every := traced[place.model, place.benchmark, place.split]):
            raise InputError(
                f"{path}: only {environment['problems']} of {every} {place.split} problems would have a "
                f"trace with seed {place.seed}, and seeds weigh equally in the results. Give every problem "
                "the same number of traces, and drop a `seed` column that differs from problem to problem."
            )


def _by_place(traces: Iterable[Trace], size: int) -> Iterator[list[Trace]]:
    waiting = defaultdict(list)
    for trace in traces:
        waiting[trace.place].append(trace)
        if len(waiting[trace.place]) == size:
            yield waiting.pop(trace.place)
    yield from waiting.values()
