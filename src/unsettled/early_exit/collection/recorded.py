"""A user's recorded traces: read, tokenized and stored as trajectories that `collect` can probe."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BeforeValidator, Field

from unsettled.early_exit.collection.job import prompt_ids
from unsettled.early_exit.collection.plan import Setup
from unsettled.early_exit.collection.preflight import check_template
from unsettled.early_exit.collection.problems import (
    PACKAGED,
    REFERENCE_COLUMNS,
    Problem,
    ProblemRow,
    Text,
    split_rows,
)
from unsettled.early_exit.collection.settings import Seed
from unsettled.early_exit.collection.splits import canonical
from unsettled.early_exit.collection.stage import Stage
from unsettled.early_exit.tables import TRAJECTORIES
from unsettled.early_exit.traces import Batch, Place
from unsettled.engines.tokenizer import ChatTokenizer, load_tokenizer
from unsettled.errors import InputError
from unsettled.grading.extraction import final_answer
from unsettled.settings import Name
from unsettled.store.identity import digest
from unsettled.store.records import read_rows
from unsettled.store.store import Store

log = logging.getLogger(__name__)

SOURCE = "recorded"
# What a model writes first, by its end-of-thinking marker. Servers leave it out of the reasoning they return.
OPENERS = {"</think>": "<think>\n", "<|end|>": "<|channel|>analysis<|message|>"}
FinishReason = Literal["stop", "end_turn", "eos", "length", "max_tokens"]


class TraceRow(ProblemRow):
    # Not `answer`, which in a log is as likely to be the model's.
    reference: Text = Field(validation_alias=AliasChoices(*REFERENCE_COLUMNS))
    reasoning: Text = Field(validation_alias=AliasChoices("reasoning", "reasoning_content", "trace", "text"))
    response: str | None = Field(None, validation_alias=AliasChoices("response", "content"))
    finish_reason: Annotated[FinishReason | None, BeforeValidator(lambda v: str(v or "").lower() or None)] = (
        None
    )
    finished: bool | None = None
    model: Text | None = None
    benchmark: Name | None = None
    seed: Seed | None = None


@dataclass(frozen=True)
class Entry:
    where: str
    row: TraceRow
    model: str  # its key in the configuration
    benchmark: str


def import_traces(store: Store, setup: Setup, path: Path) -> None:
    """Add the file's traces to those imported before. None is visible until every row is accepted."""
    published = Stage.read(store)
    if published.sources - {SOURCE}:
        raise InputError(
            f"experiment {store.experiment} already holds other traces. To keep both, import these under "
            "another name: add experiment=custom experiment.name=NAME."
        )
    entries = [_entry(setup, where, row) for where, row in read_rows(path, TraceRow)]
    problems = _problems(setup, entries, published.problems)
    stored = list(published.batches)
    new = defaultdict(list)
    for place, row in _new_rows(store, setup, entries, problems, stored):
        new[place].append(row)
    if unanswered := sum(r["finished"] and not r["final_answer"] for rows in new.values() for r in rows):
        log.warning(
            "%d finished traces give no final answer, and count as wrong. If the replies were left out, put "
            "them in a `response` column and import under another experiment.name.",
            unanswered,
        )

    plan = {Place.of(row): row for row in published.environments}
    for place, rows in new.items():
        environment = plan.setdefault(place, _environment(setup, place))
        environment["problems"] += len(rows)
        for start in range(0, len(rows), setup.collect.batch_size):
            members = rows[start : start + setup.collect.batch_size]
            stored.append(Batch(place, digest(members), len(members)))
            store.write(TRAJECTORIES, stored[-1].key, TRAJECTORIES.from_rows(members))
    for (
        place,
        rows,
    ) in new.items():  # the budget they were recorded under is unknown, but it cut off no longer one
        longest = max(row["tokens"] for row in rows)
        for other, environment in plan.items():
            if other.benchmark == place.benchmark:
                environment["budget"] = max(environment["budget"], longest)
    Stage(list(plan.values()), list(problems.values()), stored, {"source": SOURCE}).publish(
        store, setup.collect.banks
    )


def _entry(setup: Setup, where: str, row: TraceRow) -> Entry:
    named = [
        key
        for key, m in setup.models.items()
        if (row.model or key).casefold() in (key.casefold(), m.id.casefold())
    ]
    if len(named) != 1:
        fault = f"the model {row.model} is not selected" if row.model else "several models are selected"
        raise InputError(
            f"{where}: {fault}. Give model=NAME, with the profile of the model that wrote this trace."
        )
    if setup.models[named[0]].end_of_thinking is None and "</think>" in row.reasoning:
        raise InputError(
            f"{where}: this trace has a </think>, which {setup.models[named[0]].id} never writes. "
            "Give model=NAME, with the profile of the model that wrote it."
        )
    own = [name for name, b in setup.benchmarks.items() if not (b.path or "").startswith(PACKAGED)]
    if not row.benchmark and len(own) > 1:
        raise InputError(
            f"{where}: several benchmarks are selected. Select one, or add a `benchmark` column."
        )
    return Entry(where, row, named[0], (row.benchmark or "").lower() or next(iter(own), "custom"))


def _problems(
    setup: Setup, entries: Sequence[Entry], earlier: Sequence[Problem]
) -> dict[tuple[str, str], Problem]:
    """By benchmark and text. New ones are numbered on from those that are there."""
    problems = {(problem.benchmark, problem.problem): problem for problem in earlier}
    for name in dict.fromkeys(entry.benchmark for entry in entries):
        rows = [(entry.where, entry.row) for entry in entries if entry.benchmark == name]
        known = [problem for problem in earlier if problem.benchmark == name]
        stratify = setup.benchmarks[name].stratify if name in setup.benchmarks else ()
        present = {column for _, row in rows for column in row.model_extra or ()}
        split_of = split_rows(rows, [c for c in stratify if c in present], setup.collect.splits, known)
        was, ids = {canonical(p.problem): p.split for p in known}, itertools.count(len(known))
        for where, row in rows:
            split = split_of[canonical(row.problem)]
            if was.get(canonical(row.problem), split) != split:
                raise InputError(
                    f"{where}: this problem was imported before, into another split than {split}"
                )
            if (name, row.problem) not in problems:
                problems[name, row.problem] = Problem(name, next(ids), split, row.problem, row.reference)
            if (other := problems[name, row.problem].reference) != row.reference:
                raise InputError(
                    f"{where}: the reference is {row.reference!r}, but an earlier one is {other!r}"
                )
    return problems


def _new_rows(
    store: Store,
    setup: Setup,
    entries: Sequence[Entry],
    problems: dict[tuple[str, str], Problem],
    stored: Sequence[Batch],
) -> Iterator[tuple[Place, dict[str, Any]]]:
    """Without a `seed`, a problem's different traces are numbered from 0. A trace that is there is skipped."""
    texts: dict[tuple[str, str, int], dict[int, str]] = defaultdict(dict)  # by seed, as digests
    for batch in stored:
        for old in store.read(TRAJECTORIES, [batch.key], ["problem_id", "text"]).to_pylist():
            place = batch.place
            texts[place.model, place.benchmark, old["problem_id"]][place.seed] = digest(old["text"])
    for key in dict.fromkeys(entry.model for entry in entries):
        check_template(load_tokenizer(setup.models[key]), entries[0].row.problem)
    for entry in entries:
        row, model = entry.row, setup.models[entry.model]
        problem, tokenizer = problems[entry.benchmark, row.problem], load_tokenizer(model)
        if entry.model in setup.collect.unseen_models and problem.split != "test":
            raise InputError(
                f"{entry.where}: {model.id} is an unseen model, and this is a {problem.split} problem"
            )
        prompt = prompt_ids(tokenizer, setup.template(entry.benchmark).replace("{problem}", row.problem))
        text, others = _output(tokenizer, prompt, row), texts[model.id, entry.benchmark, problem.problem_id]
        if digest(text) in (others.values() if row.seed is None else [others.get(row.seed)]):
            continue
        if row.seed in others:
            raise InputError(f"{entry.where}: this problem already has another trace with seed {row.seed}")
        seed = max(others, default=-1) + 1 if row.seed is None else row.seed
        others[seed] = digest(text)
        ids, place = tokenizer.encode(text), Place(model.id, entry.benchmark, seed, problem.split)
        if len(prompt) + len(ids) > model.context_tokens:
            raise InputError(
                f"{entry.where}: {len(prompt) + len(ids):,} tokens do not fit the context of {model.id} "
                f"({model.context_tokens:,}). Select the model that wrote it, or raise its context_tokens."
            )
        finished = row.finished is not False and row.finish_reason not in ("length", "max_tokens")
        yield (
            place,
            asdict(place)
            | {
                "trajectory_id": place.trajectory_id(problem.problem_id),
                "problem_id": problem.problem_id,
                "reference": problem.reference,
                "final_answer": final_answer(text, model.end_of_thinking, finished),
                "finished": finished,
                "finish_reason": "stop" if finished else "length",
                "tokens": len(ids),
                "prompt_tokens": len(prompt),
                "text": text,
                "prompt_token_ids": prompt,
                "token_ids": ids,
            },
        )


def _output(tokenizer: ChatTokenizer, prompt: Sequence[int], row: TraceRow) -> str:
    """The trace as the model wrote it after the prompt: opened once, and closed if a reply follows."""
    model, text = tokenizer.model, row.reasoning.replace("\r\n", "\n")
    if opener := OPENERS.get(model.end_of_thinking or ""):
        opened = tokenizer.decode(prompt[-8:]).rstrip().endswith(opener.rstrip())
        text = ("" if opened else opener) + text.removeprefix(opener.rstrip()).lstrip()
    if response := (row.response or "").replace("\r\n", "\n").strip():
        closed = model.end_of_thinking is None or model.end_of_thinking in text
        text += ("\n\n" if closed else model.close_thinking or "") + response
    return text


def _environment(setup: Setup, place: Place) -> dict[str, Any]:
    benchmark = setup.benchmarks.get(place.benchmark)
    key = next(key for key, model in setup.models.items() if model.id == place.model)
    return asdict(place) | {
        "scope": setup.scope(key, place.split),
        "problems": 0,
        "budget": benchmark.budget if benchmark else 0,
        "answer_shape": benchmark.answer_shape if benchmark else "any",
        "source": SOURCE,
    }
