"""MuSiQue (Trivedi et al.), from its own JSONL file. Each hop's paragraph goes to a different agent."""

import logging
from pathlib import Path
from typing import Annotated

from unsettled.discussion.cells import JsonCell
from unsettled.discussion.settings import MusiqueSource
from unsettled.discussion.tasks.task import Finding, Task, Text, deal, dice, shuffled, unique
from unsettled.errors import InputError
from unsettled.store.identity import derive_seed
from unsettled.store.records import Row, read_rows

log = logging.getLogger(__name__)

SHARED_DISTRACTORS = 3
PARAGRAPH_WORDS = 90


class Paragraph(Row):
    title: str
    paragraph_text: Text
    is_supporting: bool

    @property
    def finding(self) -> Finding:
        text = " ".join(self.paragraph_text.split()[:PARAGRAPH_WORDS])
        return f"{self.title.strip()}: {text}".removeprefix(": "), None


class Item(Row):
    id: Text
    question: Text
    answer: Text
    answer_aliases: Annotated[tuple[str, ...], JsonCell] = ()
    answerable: bool = True
    paragraphs: Annotated[list[Paragraph], JsonCell]


def load(source: MusiqueSource, agents: int, seed: int) -> list[Task]:
    rows = read_rows(Path(source.path).expanduser(), Item)
    chosen: dict[int, list[tuple[int, str, str, Item]]] = {hops: [] for hops in source.hops}
    for place, item in unique((place, item) for place, item in rows if item.answerable):
        if (level := chosen.get(sum(p.is_supporting for p in item.paragraphs))) is not None:
            level.append((derive_seed(seed, item.id), item.id, place, item))
            if len(level) > 2 * source.per_level:  # a seeded sample that does not hold the whole file
                level[:] = sorted(level)[: source.per_level]
    tasks = []
    for hops, level in chosen.items():
        if len(level) < source.per_level:
            log.info("%s has only %d answerable items of %d hops", source.path, len(level), hops)
        tasks += [_task(item, place, agents, seed) for *_, place, item in sorted(level)[: source.per_level]]
    if not tasks:
        raise InputError(
            f"{source.path} has no answerable item with {list(source.hops)} supporting paragraphs"
        )
    return tasks


def _task(item: Item, place: str, agents: int, seed: int) -> Task:
    rng = dice(seed, "musique", item.id)
    supporting = [p.finding for p in item.paragraphs if p.is_supporting]
    distractors = shuffled(dict.fromkeys(p.finding for p in item.paragraphs if not p.is_supporting), rng)
    shared, own = distractors[:SHARED_DISTRACTORS], distractors[SHARED_DISTRACTORS:]
    if not own:
        raise InputError(
            f"{place}: an item needs more than {SHARED_DISTRACTORS} paragraphs that do not support it"
        )
    # A team smaller than the hops doubles up on them; one larger than the distractors repeats some.
    hands = [[own[agent % len(own)], *supporting[agent::agents]] for agent in range(agents)]
    briefing, notes = deal(shared, shuffled(hands, rng), rng)
    aliases = tuple(alias for alias in item.answer_aliases if alias.strip())
    return Task(item.id, item.question, (), item.answer, briefing, notes, aliases, len(supporting))
