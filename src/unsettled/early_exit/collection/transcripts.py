"""A user's file of recorded traces: its rows, and the trajectory that each stands for."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AliasChoices, BeforeValidator, Field, StringConstraints

from unsettled.early_exit.collection.problems import (
    PACKAGED,
    REFERENCE_COLUMNS,
    Problem,
    ProblemRow,
    Text,
    label,
)
from unsettled.early_exit.collection.recipe import Setup
from unsettled.early_exit.collection.settings import Seed
from unsettled.early_exit.traces import Place
from unsettled.engines.tokenizer import ChatTokenizer
from unsettled.errors import InputError
from unsettled.grading.extraction import final_answer
from unsettled.settings import Name
from unsettled.store.records import read_rows

# What a model writes first, by its end-of-thinking marker. Servers leave it out of the reasoning they return.
OPENERS = {"</think>": "<think>\n", "<|end|>": "<|channel|>analysis<|message|>"}
FinishReason = Literal["stop", "end_turn", "eos", "length", "max_tokens"]


class TraceRow(ProblemRow):
    # Not `answer`, which in a log is as likely to be the model's.
    reference: Text = Field(validation_alias=AliasChoices(*REFERENCE_COLUMNS))
    reasoning: Text = Field(validation_alias=AliasChoices("reasoning", "reasoning_content", "trace", "text"))
    response: Annotated[str, StringConstraints(strip_whitespace=True)] | None = Field(
        None, validation_alias=AliasChoices("response", "content")
    )
    finish_reason: Annotated[FinishReason | None, BeforeValidator(label)] = None
    finished: bool | None = None
    model: Text | None = None
    benchmark: Name | None = None
    seed: Seed | None = None

    @property
    def is_finished(self) -> bool:
        return self.finished is not False and self.finish_reason not in ("length", "max_tokens")


@dataclass(frozen=True)
class Entry:
    where: str
    row: TraceRow
    model: str  # its key in the configuration
    benchmark: str


@dataclass(frozen=True)
class Trace:
    entry: Entry
    place: Place
    problem: Problem
    prompt: list[int]
    text: str


def read_entries(setup: Setup, path: Path) -> Iterator[Entry]:
    return (_entry(setup, where, row) for where, row in read_rows(path, TraceRow))


def output(tokenizer: ChatTokenizer, prompt: Sequence[int], row: TraceRow) -> str:
    """The trace as the model wrote it after the prompt: opened once, and closed if a reply follows."""
    model, text = tokenizer.model, row.reasoning.replace("\r\n", "\n")
    if opener := OPENERS.get(model.end_of_thinking or ""):
        opened = tokenizer.decode(prompt[-8:]).rstrip().endswith(opener.rstrip())
        text = ("" if opened else opener) + text.removeprefix(opener.rstrip()).lstrip()
    if response := (row.response or "").replace("\r\n", "\n"):
        closed = model.end_of_thinking is None or model.end_of_thinking in text
        text += ("\n\n" if closed else model.close_thinking or "") + response
    return text


def trajectories(tokenizer: ChatTokenizer, traces: Sequence[Trace]) -> Iterator[dict[str, object]]:
    encoded = tokenizer.backend.encode_batch_fast([t.text for t in traces], add_special_tokens=False)
    for trace, tokens in zip(traces, encoded, strict=True):
        if len(trace.prompt) + len(tokens) > tokenizer.model.context_tokens:
            raise too_long(trace.entry, tokenizer)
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


def too_long(entry: Entry, tokenizer: ChatTokenizer) -> InputError:
    return InputError(
        f"{entry.where}: this trace does not fit the {tokenizer.model.context_tokens:,} tokens of context "
        f"that {tokenizer.model.id} has. Select the model that wrote it, or raise its context_tokens."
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
