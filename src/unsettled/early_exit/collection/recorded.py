"""A user's recorded traces, tokenized and stored as trajectories that `collect` can probe.

The file is read twice, for its problems and then for its traces, so that few traces are in memory at once.
"""

import itertools
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from unsettled.early_exit.collection.job import prompt_ids
from unsettled.early_exit.collection.preflight import check_template
from unsettled.early_exit.collection.problems import Problem, ProblemRow, split_rows
from unsettled.early_exit.collection.recipe import Setup
from unsettled.early_exit.collection.splits import canonical
from unsettled.early_exit.collection.stage import Stage
from unsettled.early_exit.collection.transcripts import Entry, output, read_entries
from unsettled.early_exit.tables import TRAJECTORIES
from unsettled.early_exit.traces import Batch, Place
from unsettled.engines.tokenizer import ChatTokenizer, load_tokenizer
from unsettled.errors import InputError
from unsettled.grading.extraction import final_answer
from unsettled.store.identity import digest
from unsettled.store.records import column_name
from unsettled.store.store import Store

log = logging.getLogger(__name__)

SOURCE = "recorded"
MOST_CHARS_PER_TOKEN = 32  # a text that is longer than a context of such tokens is refused untokenized
Problems = dict[tuple[str, str], Problem]  # by benchmark and text


@dataclass(frozen=True)
class Trace:
    entry: Entry
    place: Place
    problem: Problem
    prompt: list[int]
    text: str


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
    new = _new_traces(setup, read_entries(setup, path), problems, _stored_texts(store, batches))
    for traces in _by_place(new, setup.collect.batch_size):
        place, model = traces[0].place, traces[0].entry.model
        rows = TRAJECTORIES.from_rows(_rows(load_tokenizer(setup.models[model]), traces))
        key = digest(place, [(t.problem, t.prompt, t.text, t.entry.row.is_finished) for t in traces])
        store.write(TRAJECTORIES, key, rows)
        batches.append(Batch(place, key, len(rows)))
        plan.setdefault(place, setup.environment(model, place, 0, SOURCE))
        longest[place.benchmark] = max(longest[place.benchmark], *rows["tokens"].to_pylist())
        ends = rows.select(["finished", "final_answer"]).to_pylist()
        unanswered += sum(end["finished"] and not end["final_answer"] for end in ends)
    if unanswered:
        log.warning("%d finished traces give no final answer, and count as wrong.", unanswered)

    stored: Counter[Place] = Counter()
    for batch in batches:
        stored[batch.place] += batch.trajectories
    for place, environment in plan.items():
        environment["problems"] = max(environment["problems"], stored[place])
        # The budget that they were recorded under is unknown, but no trace is longer than it.
        environment["budget"] = max(environment["budget"], longest[place.benchmark])
    stage.environments, stage.problems, stage.batches = list(plan.values()), list(problems.values()), batches
    stage.publish(store, setup.collect.banks)


def _problems(setup: Setup, entries: Iterable[Entry], earlier: Sequence[Problem]) -> Problems:
    """New ones are numbered on from those that are there."""
    stated: dict[str, dict[tuple[object, ...], tuple[str, ProblemRow]]] = defaultdict(dict)
    strata = {name: set(map(column_name, b.stratify)) for name, b in setup.benchmarks.items()}
    for entry in entries:
        row = entry.row
        cells = {
            n: cell for n, cell in (row.model_extra or {}).items() if n in strata.get(entry.benchmark, ())
        }
        brief = ProblemRow(problem=row.problem, reference=row.reference, split=row.split, **cells)
        stated[entry.benchmark].setdefault((row.problem, row.reference, row.split), (entry.where, brief))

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


def _stored_texts(store: Store, batches: Iterable[Batch]) -> dict[tuple[str, str, int], dict[int, str]]:
    """For each model, benchmark and problem, the digest of each seed's text."""
    texts: dict[tuple[str, str, int], dict[int, str]] = defaultdict(dict)
    for batch in batches:
        place = batch.place
        for row in store.read(TRAJECTORIES, [batch.key], ["problem_id", "text"]).to_pylist():
            texts[place.model, place.benchmark, row["problem_id"]][place.seed] = digest(row["text"])
    return texts


def _new_traces(
    setup: Setup,
    entries: Iterable[Entry],
    problems: Problems,
    texts: Mapping[tuple[str, str, int], dict[int, str]],
) -> Iterator[Trace]:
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
            raise _too_long(entry, tokenizer)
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


def _by_place(traces: Iterable[Trace], size: int) -> Iterator[list[Trace]]:
    waiting = defaultdict(list)
    for trace in traces:
        waiting[trace.place].append(trace)
        if len(waiting[trace.place]) == size:
            yield waiting.pop(trace.place)
    yield from waiting.values()


def _rows(tokenizer: ChatTokenizer, traces: Sequence[Trace]) -> Iterator[dict[str, object]]:
    encoded = tokenizer.backend.encode_batch_fast([t.text for t in traces], add_special_tokens=False)
    for trace, tokens in zip(traces, encoded, strict=True):
        if len(trace.prompt) + len(tokens) > tokenizer.model.context_tokens:
            raise _too_long(trace.entry, tokenizer)
        finished, marker = trace.entry.row.is_finished, tokenizer.model.end_of_thinking
        # Reasoning that is recorded without its reply is read for the answer that it ends on.
        replied = marker is not None and bool(trace.text.partition(marker)[2].strip())
        yield asdict(trace.place) | {
            "trajectory_id": trace.place.trajectory_id(trace.problem.problem_id),
            "problem_id": trace.problem.problem_id,
            "reference": trace.problem.reference,
            "final_answer": final_answer(trace.text, marker if replied else None, finished),
            "finished": finished,
            "finish_reason": "stop" if finished else "length",
            "tokens": len(tokens),
            "prompt_tokens": len(trace.prompt),
            "text": trace.text,
            "prompt_token_ids": trace.prompt,
            "token_ids": tokens.ids,
        }


def _too_long(entry: Entry, tokenizer: ChatTokenizer) -> InputError:
    return InputError(
        f"{entry.where}: this trace does not fit the {tokenizer.model.context_tokens:,} tokens of context "
        f"that {tokenizer.model.id} has. Select the model that wrote it, or raise its context_tokens."
    )
