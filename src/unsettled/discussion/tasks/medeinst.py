"""MedEinst, from its own JSONL file. One finding turns a control case into its trap."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator

from unsettled.discussion.answers import label
from unsettled.discussion.settings import MedEinstSource
from unsettled.discussion.tasks.task import Task, Text, deal, dice, shuffled
from unsettled.errors import InputError
from unsettled.store.identity import derive_seed
from unsettled.store.records import Row, read_rows

log = logging.getLogger(__name__)

FILLERS = 2
MAX_SIMILARITY = 0.6  # of a filler to the decisive finding
MIN_BRIEFING = 6
OTHER_OPTIONS = 3


class Case(Row):
    case_id: Text
    case_type: Annotated[Literal["control", "trap"], BeforeValidator(lambda cell: label(str(cell)))]
    age: Text
    sex: Text
    narrative: str
    ground_truth: Text

    @property
    def findings(self) -> list[str]:
        lines = (line.split() for line in self.narrative.splitlines() if line.startswith("-"))
        return list(dict.fromkeys(" ".join(words) for mark, *words in lines if mark == "-" and words))


@dataclass(frozen=True)
class Pair:
    trap: Case
    control_diagnosis: str
    decisive: str
    fillers: list[str]
    briefing: list[str]


def load(source: MedEinstSource, agents: int, seed: int) -> list[Task]:
    if max(source.informed) > agents:
        raise InputError(f"MedEinst: {max(source.informed)} informed agents do not fit in a team of {agents}")
    cases: dict[str, dict[str, Case]] = defaultdict(dict)
    diagnoses: dict[str, str] = {}
    for place, case in read_rows(Path(source.path).expanduser(), Case):
        if cases[case.case_id].setdefault(case.case_type, case) is not case:
            raise InputError(f"{place}: case {case.case_id!r} already has a {case.case_type} row")
        diagnoses.setdefault(label(case.ground_truth), case.ground_truth)
    if len(diagnoses) < 2 + OTHER_OPTIONS:
        raise InputError(f"{source.path} has fewer than the {2 + OTHER_OPTIONS} diagnoses that options need")

    levels = list(dict.fromkeys(source.informed))
    wanted = source.per_level * len(levels)
    pairs = zip(itertools.islice(_usable_pairs(cases, seed), wanted), itertools.cycle(levels))
    tasks = [_task(pair, informed, agents, diagnoses, seed) for pair, informed in pairs]
    if not tasks:
        raise InputError(
            f"{source.path} has no usable pair: a control and a trap with one case_id, whose `- ` bullets "
            f"differ in one finding and share {MIN_BRIEFING + FILLERS} or more"
        )
    if len(tasks) < wanted:
        log.info("%s has only %d usable pairs", source.path, len(tasks))
    return tasks


def _usable_pairs(cases: dict[str, dict[str, Case]], seed: int) -> Iterator[Pair]:
    for case_id in sorted(cases, key=lambda name: (derive_seed(seed, name), name)):
        control, trap = cases[case_id].get("control"), cases[case_id].get("trap")
        if not (control and trap) or label(control.ground_truth) == label(trap.ground_truth):
            continue
        before, after = set(control.findings), trap.findings
        common, added = [f for f in after if f in before], [f for f in after if f not in before]
        if len(added) != 1 or len(before) - len(common) > 1 or len(common) < MIN_BRIEFING + FILLERS:
            continue
        candidates = shuffled(common, dice(seed, "fillers", case_id))
        unlike = (f for f in candidates if SequenceMatcher(None, f, added[0]).ratio() < MAX_SIMILARITY)
        if len(fillers := list(itertools.islice(unlike, FILLERS))) == FILLERS:
            yield Pair(trap, control.ground_truth, added[0], fillers, [f for f in common if f not in fillers])


def _task(pair: Pair, informed: int, agents: int, diagnoses: dict[str, str], seed: int) -> Task:
    trap, rng = pair.trap, dice(seed, "medeinst", pair.trap.case_id)
    held = [pair.decisive] * informed + [pair.fillers[i % FILLERS] for i in range(agents - informed)]
    hands = [[(finding, None)] for finding in shuffled(held, rng)]
    briefing, notes = deal([(finding, None) for finding in pair.briefing], hands, rng)
    rivals = (trap.ground_truth, pair.control_diagnosis)
    others = rng.sample(sorted(diagnoses.keys() - set(map(label, rivals))), OTHER_OPTIONS)
    options = tuple(shuffled([*rivals, *(diagnoses[name] for name in others)], rng))
    question = f"What is the most likely diagnosis for this patient (age {trap.age}, sex {trap.sex})?"
    return Task(trap.case_id, question, options, trap.ground_truth, briefing, notes, level=informed)
