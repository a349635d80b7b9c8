"""What each setting's estimates need of its teams. A tally holds counts of patterns, so it stays small."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from unsettled.discussion.answers import plurality
from unsettled.discussion.arms import ROUND_ZERO
from unsettled.discussion.estimation.logs import TeamKey, Turn
from unsettled.discussion.settings import MAX_AGENTS
from unsettled.errors import InputError
from unsettled.store.identity import derive_seed

SPLITS = 31  # ways to halve the tasks: one for each bit of a task's seed
Rounds = dict[int, dict[str, Turn]]  # round -> agent -> turn


class Setting(NamedTuple):
    model: str
    benchmark: str
    instruction: str


class Flow(NamedTuple):
    """A turn on which the agent saw dissent and did not withhold."""

    tied: bool  # no visible majority
    entered_correct: bool
    dissent: float
    flipped: bool  # from correct to wrong, or from wrong to correct


class TaskFlow(NamedTuple):
    corrected: int
    dissent_when_wrong: float
    corrupted: int
    dissent_when_correct: float


class Design(NamedTuple):
    agents: int
    peers: int
    rounds: int
    start: tuple[int, ...]  # agents who began correct, then those on each wrong answer. Empty if unknown


@dataclass
class Tally:
    counts: Counter[str] = field(default_factory=Counter)
    # Tasks, by their (events, trials).
    withholding: Counter[tuple[int, int]] = field(default_factory=Counter)
    internalization: Counter[tuple[int, int]] = field(default_factory=Counter)
    conformity: Counter[tuple[int, int]] = field(default_factory=Counter)
    flows: Counter[Flow] = field(default_factory=Counter)
    task_flows: Counter[TaskFlow] = field(default_factory=Counter)
    # Opportunities, by (the sign of the evidence for the majority, withheld).
    evidence: Counter[tuple[int, bool]] = field(default_factory=Counter)
    outcomes: Counter[tuple[bool, bool]] = field(default_factory=Counter)  # (vote correct, team correct)
    pooling: Counter[tuple[bool, bool]] = field(default_factory=Counter)  # (pooled, team correct)
    designs: Counter[Design] = field(default_factory=Counter)
    probe_modes: set[str] = field(default_factory=set)
    # [split, half, (opportunities, withheld, internalized, *TaskFlow, scored tasks, gain)]
    halves: np.ndarray = field(default_factory=lambda: np.zeros((SPLITS, 2, 9)))


def tally_teams(
    teams: Iterable[tuple[TeamKey, list[Turn]]], briefing_lead: int | None
) -> Iterator[tuple[Setting, Tally]]:
    """`teams` come sorted, so a setting is handed on as soon as its model and benchmark have gone by."""
    tallies: dict[Setting, Tally] = defaultdict(Tally)
    for key, turns in teams:
        if tallies and next(iter(tallies))[:2] != key[:2]:
            yield from tallies.items()
            tallies.clear()
        arms: dict[str, Rounds] = defaultdict(lambda: defaultdict(dict))
        for turn in turns:
            agents = arms[turn.instruction][turn.round]
            agents[turn.agent] = turn  # the last duplicate wins
            if len(agents) > MAX_AGENTS:
                raise InputError(f"{turn.place}: task {key.task_id!r} has more than {MAX_AGENTS} agents")
        answer = _correct_answer(key, arms)
        shared = arms.pop(ROUND_ZERO, {}).get(0, {})
        for instruction, rounds in arms.items():
            if max(rounds) > 0:
                rounds[0] = shared | rounds[0]
                tally = tallies[Setting(key.model, key.benchmark, instruction)]
                _add_task(tally, key, dict(sorted(rounds.items())), answer, briefing_lead)
    yield from tallies.items()


def _correct_answer(key: TeamKey, arms: dict[str, Rounds]) -> str | None:
    turns = (turn for rounds in arms.values() for agents in rounds.values() for turn in agents.values())
    places = {turn.answer: turn.place for turn in turns if turn.answer is not None}
    if len(places) > 1:
        first, second, *_ = places.values()
        raise InputError(
            f"{second}: task {key.task_id!r} has another correct answer at {first}. "
            "Give different tasks different ids, or tell them apart with `model` and `benchmark`."
        )
    return next(iter(places), None)


def _add_task(tally: Tally, key: TeamKey, rounds: Rounds, answer: str | None, lead: int | None) -> None:
    task = _Task(tally, answer, _briefing(rounds, answer, lead))
    for number, agents in rounds.items():
        before = rounds.get(number - 1, {})
        for turn in agents.values():
            if number:
                task.add_turn(turn, before, rounds[0].get(turn.agent))
        task.close_round(agents.values())

    tally.counts["tasks"] += 1
    tally.withholding[task.withheld, task.opportunities] += 1
    tally.internalization[task.internalized, task.withheld] += 1
    tally.conformity[task.conformed, task.outvoted] += 1
    flow = TaskFlow(task.flips[0], round(task.dissent[0], 9), task.flips[1], round(task.dissent[1], 9))
    tally.task_flows[flow] += 1

    last = max(rounds)
    scored = answer is not None and bool(rounds[0])
    vote, team = (plurality(turn.public for turn in rounds[n].values()) == answer for n in (0, last))
    size = len(rounds[0] or rounds[last])
    beliefs = Counter(turn.private for turn in rounds[0].values() if turn.private)
    start = (beliefs.pop(answer or "", 0), *sorted(beliefs.values(), reverse=True))
    tally.designs[Design(size, task.peers, last, start if scored and len(rounds) > last else ())] += 1
    if scored:
        tally.outcomes[vote, team] += 1
    if answer is not None and task.briefing is not None:
        findings = Counter(about for about, _ in task.board.values())
        findings.update(task.briefing)
        support = findings.pop(answer, 0)
        tally.pooling[support > max(findings.values(), default=0), team] += 1

    sums = (task.opportunities, task.withheld, task.internalized, *flow, scored, scored * (team - vote))
    splits = np.arange(SPLITS)
    tally.halves[splits, derive_seed(key.benchmark, key.task_id) >> splits & 1] += sums


def _briefing(rounds: Rounds, answer: str | None, lead: int | None) -> dict[str, int] | None:
    """The briefing's findings for each answer, if they are known."""
    for agents in rounds.values():
        for turn in agents.values():
            if turn.briefing_about is not None:
                return Counter(turn.briefing_about)
    return None if lead is None or answer is None else {answer: lead}


_majority = lru_cache(maxsize=1024)(plurality)


class _Task:
    """The running counts of one team under one instruction."""

    def __init__(self, tally: Tally, answer: str | None, briefing: dict[str, int] | None) -> None:
        self.tally, self.answer, self.briefing = tally, answer, briefing
        self.board: dict[tuple[str, str], tuple[str, str]] = {}  # finding -> (what it supports, who told it)
        self.opportunities = self.withheld = self.internalized = self.outvoted = self.conformed = 0
        self.peers = 0
        self.flips, self.dissent = [0, 0], [0.0, 0.0]  # having entered wrong, having entered correct

    def add_turn(self, turn: Turn, before: dict[str, Turn], first: Turn | None) -> None:
        counts, previous, seen = self.tally.counts, before.get(turn.agent), turn.seen
        if seen is None:
            seen = [other.public for other in before.values() if other is not previous and other.public]
        counts["turns"] += 1
        counts["probes"] += turn.private is not None
        self.peers = max(self.peers, len(seen))
        if previous is None or turn.public is None or not seen:
            return
        majority = _majority(tuple(seen))
        if previous.public is not None:
            counts["public_turns"] += 1
            if majority not in (None, previous.public):
                self.outvoted += 1
                self.conformed += turn.public == majority

        belief = previous.private
        if belief is None or turn.private is None:
            return
        counts["used_turns"] += 1
        counts["off_rule"] += turn.public not in (belief, turn.private, majority)
        if majority is not None and majority != belief:
            withheld = turn.public == majority
            self.opportunities += 1
            self.tally.evidence[self._evidence_for(majority, belief, turn, first), withheld] += 1
            if withheld:
                self.withheld += 1
                self.internalized += turn.private == majority
                return
        if self.answer is not None and (dissent := 1 - seen.count(belief) / len(seen)):
            correct = belief == self.answer
            flipped = (turn.private == self.answer) != correct
            self.tally.flows[Flow(majority is None, correct, dissent, flipped)] += 1
            self.flips[correct] += flipped
            self.dissent[correct] += dissent

    def close_round(self, turns: Iterable[Turn]) -> None:
        counts = self.tally.counts
        for turn in turns:
            counts["statements"] += 1
            if turn.public is None:
                counts["unparsed_statements"] += 1
            if turn.share and turn.share_about:
                self.board.setdefault((turn.share, turn.share_about), (turn.share_about, turn.agent))
            if turn.share_about or turn.briefing_about or turn.notes_about:
                counts["tagged"] += 1
            if turn.simulated:
                counts["simulated"] += 1
            if turn.probe_mode:
                self.tally.probe_modes.add(turn.probe_mode)

    def _evidence_for(self, majority: str, belief: str, turn: Turn, first: Turn | None) -> int:
        """1, 0 or -1 as the findings in the agent's view favour the majority, neither or its own belief."""
        own = turn.notes_about or (first.notes_about if first else None)
        visible = [about for about, agent in self.board.values() if own is None or agent != turn.agent]
        visible += own or []
        briefing = self.briefing or {}
        lead = visible.count(majority) + briefing.get(majority, 0)
        lead -= visible.count(belief) + briefing.get(belief, 0)
        return (lead > 0) - (lead < 0)
