"""HiddenBench (Li, Naito and Shirado), from its own JSON file. One agent holds each hidden clue."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from unsettled.discussion.cells import JsonCell
from unsettled.discussion.settings import FileSource
from unsettled.discussion.tasks.task import Task, Text, checked_options, deal, dice, shuffled, unique
from unsettled.store.records import Row, read_rows


class Item(Row):
    """`rationale` gives the answer away, so it is not even read."""

    id: Text
    description: Text
    shared_information: Annotated[list[Text], JsonCell]
    hidden_information: Annotated[list[Text], JsonCell]
    possible_answers: Annotated[list[Text], Field(min_length=2), JsonCell]
    correct_answer: Text


def load(source: FileSource, _agents: int, seed: int) -> list[Task]:
    tasks = []
    for place, item in unique(read_rows(Path(source.path).expanduser(), Item)):
        rng, clues = dice(seed, "hiddenbench", item.id), item.hidden_information
        answer = checked_options(item.possible_answers, item.correct_answer, len(clues), place)
        hands = [[(clue, None)] for clue in shuffled(clues, rng)]
        briefing, notes = deal([(text, None) for text in item.shared_information], hands, rng)
        options = tuple(shuffled(item.possible_answers, rng))  # in the file the third is usually correct
        tasks.append(Task(item.id, item.description, options, answer, briefing, notes))
    return tasks[: source.limit]
