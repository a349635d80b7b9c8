"""A user's own tasks. docs/discussion-tasks.md gives the format."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import AliasChoices, BeforeValidator, Field

from unsettled.discussion.cells import JsonCell
from unsettled.discussion.settings import FileSource
from unsettled.discussion.tasks.task import Finding, Task, Text, checked_options, deal, dice, shuffled, unique
from unsettled.errors import InputError
from unsettled.store.records import Row, read_rows


class Tagged(Row):
    text: Text
    about: Text | None = None


Entry = Annotated[Tagged, BeforeValidator(lambda cell: cell if isinstance(cell, dict) else {"text": cell})]
Hand = Annotated[list[Entry], BeforeValidator(lambda cell: cell if isinstance(cell, list) else [cell])]
Answer = Annotated[Text, BeforeValidator(lambda cell: str(cell).lower() if isinstance(cell, bool) else cell)]


class Item(Row):
    id: Text = Field(validation_alias=AliasChoices("id", "task_id"))
    question: Text
    answer: Answer
    options: Annotated[list[Answer] | None, JsonCell] = None
    aliases: Annotated[list[Text] | None, JsonCell] = None
    briefing: Annotated[list[Entry] | None, JsonCell] = None
    notes: Annotated[list[Hand] | None, JsonCell] = None


def load(source: FileSource, agents: int, seed: int) -> list[Task]:
    rows = unique(read_rows(Path(source.path).expanduser(), Item))
    return [_task(item, place, agents, seed) for place, item in rows][: source.limit]


def _task(item: Item, place: str, agents: int, seed: int) -> Task:
    rng, hands = dice(seed, "custom", item.id), item.notes or [[]] * agents
    answer = checked_options(item.options or [], item.answer, len(hands), place)
    options = tuple(shuffled(item.options or [], rng))
    task = Task(item.id, item.question, options, answer, (), (), tuple(item.aliases or ()))

    def finding(entry: Tagged) -> Finding:
        about = entry.about and task.counted_as(entry.about)
        if entry.about and not about:
            raise InputError(f"{place}: a note is about {entry.about!r}, which is not among the options")
        return entry.text, about

    briefing, notes = deal(map(finding, item.briefing or []), [list(map(finding, h)) for h in hands], rng)
    return replace(task, briefing=briefing, notes=notes)
