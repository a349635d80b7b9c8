"""Turns from any framework's log, gathered into teams. docs/discussion-estimates.md gives the format."""

import itertools
import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from operator import itemgetter
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
from pydantic import AfterValidator, Field

from unsettled.discussion.answers import label
from unsettled.discussion.arms import ROUND_ZERO, instruction_of
from unsettled.discussion.cells import JsonCell
from unsettled.discussion.settings import MAX_ROUNDS
from unsettled.errors import InputError
from unsettled.store.records import TOTAL, TOTAL_FAULT, Row, read_records, read_rows

UNNAMED = "unnamed"


Answer = Annotated[str | bool | None, Field(union_mode="left_to_right")]
Answers = Annotated[list[Answer] | None, JsonCell]
Key = Annotated[str, AfterValidator(str.strip)]


class TaskRow(Row):
    task_id: Key
    model: Key | None = None
    benchmark: Key | None = None
    branch: str | None = None
    answer: Answer = None


class TurnRow(TaskRow):
    agent: Key
    round: Annotated[int, Field(ge=0, le=MAX_ROUNDS)]
    private: Answer = None
    public: Answer = None
    nb_public: Answers = None
    share: str | None = None
    share_about: Answer = None
    probe_ok: bool | None = None
    probe_mode: str | None = None
    briefing_about: Answers = None
    notes_about: Answers = None
    simulated: bool | None = None


class DebateRow(TaskRow):
    """A whole debate with public answers only."""

    answers_by_round: Annotated[list[list[Answer]], Field(min_length=1, max_length=MAX_ROUNDS + 1), JsonCell]


class TeamKey(NamedTuple):
    model: str
    benchmark: str
    task_id: str


class Turn(msgspec.Struct, array_like=True, gc=False):
    """One agent-round, with every answer reduced to its label. None is a missing answer."""

    place: str
    instruction: str
    round: int
    agent: str
    answer: str | None
    public: str | None
    private: str | None = None
    seen: list[str] | None = None  # None: the previous statements of all the others
    share: str | None = None
    share_about: str | None = None
    briefing_about: list[str] | None = None
    notes_about: list[str] | None = None
    probe_mode: str | None = None
    simulated: bool = False


def read_log(path: Path) -> Iterator[tuple[TeamKey, Turn]]:
    if not (first := next(read_records(path, [["task_id"], ["answers_by_round", "agent"]]), None)):
        raise InputError(f"{path} holds no rows")
    whole = "answers_by_round" in first[1]
    spoken = False
    for team, turn in _debate_turns(read_rows(path, DebateRow)) if whole else turns(read_rows(path, TurnRow)):
        spoken = spoken or turn.public is not None
        yield team, turn
    if not spoken:
        raise InputError(f"{path} holds no statement. A turn's stated answer goes in `public`.")


def turns(rows: Iterable[tuple[str, TurnRow]]) -> Iterator[tuple[TeamKey, Turn]]:
    for place, row in rows:
        public, private = _label(row.public), _label(row.private)
        if public is None and re.fullmatch(TOTAL, row.task_id):
            raise InputError(f"{place}: {TOTAL_FAULT}")
        if row.round == 0:  # one answer and no probe, so a log need write it only once. A null stays missing
            written = row.model_fields_set
            private, public = (
                private if "private" in written else public,
                public if "public" in written else private,
            )
        elif row.probe_ok is False:
            private = None
        turn = Turn(
            place,
            _instruction(row, row.round, place),
            row.round,
            row.agent,
            _label(row.answer),
            public,
            private,
            _labels(row.nb_public),
            row.share,
            _label(row.share_about),
            _labels(row.briefing_about),
            _labels(row.notes_about),
            row.probe_mode,
            bool(row.simulated),
        )
        yield _team(row), turn


def gather(keyed: Iterable[tuple[TeamKey, Turn]]) -> Iterator[tuple[TeamKey, list[Turn]]]:
    """Each team's turns in their order in the log. Teams may interleave, so the sort is done on disk."""
    encode, decode = msgspec.msgpack.encode, msgspec.msgpack.Decoder(list[Turn]).decode
    runs = (
        (*team, encode([turn for _, turn in run])) for team, run in itertools.groupby(keyed, itemgetter(0))
    )
    try:
        with closing(sqlite3.connect("")) as disk:
            disk.execute("CREATE TABLE runs (model, benchmark, task_id, turns)")
            disk.executemany("INSERT INTO runs VALUES (?, ?, ?, ?)", runs)
            in_order = disk.execute("SELECT * FROM runs ORDER BY model, benchmark, task_id, rowid")
            for key, stored in itertools.groupby(in_order, itemgetter(0, 1, 2)):
                yield TeamKey(*key), [turn for run in stored for turn in decode(run[3])]
    except sqlite3.OperationalError as error:
        raise InputError(f"cannot sort the log: {error}. Set TMPDIR to a folder with more room.") from error


def _debate_turns(rows: Iterable[tuple[str, DebateRow]]) -> Iterator[tuple[TeamKey, Turn]]:
    for place, row in rows:
        if len(set(map(len, row.answers_by_round))) > 1:
            raise InputError(
                f"{place}: every round needs one answer per agent. Write null for a missing one."
            )
        team, answer = _team(row), _label(row.answer)
        for number, statements in enumerate(row.answers_by_round):
            instruction = _instruction(row, number, place)
            for agent, public in enumerate(statements):
                yield team, Turn(place, instruction, number, str(agent), answer, _label(public))


def _team(row: TaskRow) -> TeamKey:
    return TeamKey(row.model or UNNAMED, row.benchmark or UNNAMED, row.task_id)


def _instruction(row: TaskRow, number: int, place: str) -> str:
    if not row.branch:
        return "control" if number else ROUND_ZERO
    instruction = instruction_of(row.branch)
    if number and instruction == ROUND_ZERO:
        raise InputError(f"{place}: branch {ROUND_ZERO} is for round 0, and this is round {number}")
    return instruction


def _label(answer: str | bool | None) -> str | None:
    return None if answer is None else label(str(answer)) or None


def _labels(answers: list[Answer] | None) -> list[str] | None:
    return None if answers is None else list(filter(None, map(_label, answers)))
