"""A task, and the dealing of its notes."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Protocol, TypeVar

from pydantic import StringConstraints

from unsettled.discussion.answers import free_text, label
from unsettled.discussion.settings import MAX_AGENTS
from unsettled.errors import InputError
from unsettled.store.identity import derive_seed

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Finding = tuple[str, str | None]  # its text, and the answer that it supports


@dataclass(frozen=True)
class Note:
    id: str | None  # None in the briefing
    text: str
    about: str | None


@dataclass(frozen=True)
class Task:
    task_id: str
    question: str
    options: tuple[str, ...]  # none if the answer is free text
    answer: str
    briefing: tuple[Note, ...]
    notes: tuple[tuple[Note, ...], ...]  # of each agent
    aliases: tuple[str, ...] = ()
    level: int | None = None  # informed agents, or hops
    asks_tally: bool = False

    @property
    def agents(self) -> int:
        return len(self.notes)

    @property
    def is_tagged(self) -> bool:
        return any(note.about for notes in (self.briefing, *self.notes) for note in notes)

    def counted_as(self, said: str) -> str | None:
        """The answer that `said` counts as. An option must match whole: one may contain another."""
        if not self.options:
            correct = free_text(said) in map(free_text, (self.answer, *self.aliases))
            return self.answer if correct else free_text(said) or None
        return next((option for option in self.options if label(option) == label(said)), None)


def dice(*identity: object) -> random.Random:
    return random.Random(derive_seed(*identity))


def deal(
    briefing: Iterable[Finding], hands: Sequence[Sequence[Finding]], rng: random.Random
) -> tuple[tuple[Note, ...], tuple[tuple[Note, ...], ...]]:
    """The briefing and each agent's notes. Ids and their order are random, so they say nothing of a note."""
    distinct = list(dict.fromkeys(finding for hand in hands for finding in hand))
    numbers = {finding: n for n, finding in enumerate(shuffled(distinct, rng), 1)}
    notes = (
        tuple(Note(f"N{numbers[f]}", *f) for f in sorted(set(hand), key=numbers.__getitem__))
        for hand in hands
    )
    return tuple(Note(None, *finding) for finding in briefing), tuple(notes)


T = TypeVar("T")


def shuffled(items: Iterable[T], rng: random.Random) -> list[T]:
    items = list(items)
    rng.shuffle(items)
    return items


def checked_options(options: Sequence[str], answer: str, agents: int, place: str) -> str:
    """The option that `answer` names, or the answer itself if there are no options."""
    by_label = {label(option): option for option in options}
    if len(by_label) < len(options) or len(options) == 1:
        raise InputError(f"{place}: a task needs two options or more, all different")
    if options and label(answer) not in by_label:
        raise InputError(f"{place}: the correct answer {answer!r} is not among the options")
    if not 2 <= agents <= MAX_AGENTS:
        raise InputError(f"{place}: a task needs notes for 2 to {MAX_AGENTS} agents, and this has {agents}")
    return by_label.get(label(answer), answer)


class HasId(Protocol):
    @property
    def id(self) -> str: ...


Identified = TypeVar("Identified", bound=HasId)


def unique(rows: Iterable[tuple[str, Identified]]) -> Iterator[tuple[str, Identified]]:
    places: dict[str, str] = {}
    for place, row in rows:
        if row.id in places:
            raise InputError(f"{place}: the id {row.id!r} is also used at {places[row.id]}. Ids must differ.")
        places[row.id] = place
        yield place, row
