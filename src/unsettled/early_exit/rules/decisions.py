"""Where rules stop. Replay asks about many finished trajectories, live serving about one that is growing."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numba
import numpy as np

from unsettled.early_exit.rules import schedules
from unsettled.early_exit.rules.probes import NONE, Ints, Probes, Reals
from unsettled.early_exit.rules.rule import Combination, Ending, Rule, Scores, Signal
from unsettled.early_exit.settings import Schedule

CACHED_MEMBERS = 256


@dataclass(frozen=True, eq=False)
class Group:
    """Rules that act on one signal in the same way, so that it is scored once for all of them."""

    first: Rule
    levels: Reals  # each rule stops at an oriented score of at least this
    min_tokens: Ints


class Stops(NamedTuple):
    taken: Probes  # every probe that the rules would take if they never stopped
    at: Ints  # [rules, trajectories]: an index into `taken`, or NONE
    commit: Ints  # for each of `taken`, the source row whose answer a stop there commits


def group(rules: Sequence[Rule]) -> list[Group]:
    """Consecutive rules with one signal and ending, in their order."""
    runs = (list(run) for _, run in groupby(rules, lambda rule: (rule.signal, rule.ending)))
    return [
        Group(run[0], np.array([_level(r) for r in run]), np.array([r.min_tokens for r in run]))
        for run in runs
    ]


class Decider:
    def __init__(self, probes: Probes) -> None:
        self.probes = probes
        self._scheduled = lru_cache(CACHED_MEMBERS)(self._schedule)
        self._held = lru_cache(CACHED_MEMBERS)(self._hold)

    def stops(self, rules: Group) -> Stops:
        taken = self.taken(rules.first.signal)
        value, commit = self._scores(rules.first.signal, rules.first.ending, taken)
        at = _first_stops(taken.offsets, taken.position, value, rules.levels, rules.min_tokens)
        return Stops(taken, at, commit)

    def taken(self, signal: Signal | Combination) -> Probes:
        """The probes that a signal needs. This reads only their banks, positions and triggers."""
        if isinstance(signal, Signal):
            return self._scheduled(signal.schedule, signal.after)
        needed = np.zeros(len(self.probes.table), bool)
        for member in signal.members:
            needed[self.taken(member.signal).rows] = True
        return self.probes.at(np.flatnonzero(needed))

    def _schedule(self, schedule: Schedule, after: int) -> Probes:
        if not after:
            return schedules.take(schedule, self.probes)
        taken = self._scheduled(schedule, 0)
        return taken.where(taken.position >= after)

    def _scores(self, signal: Signal | Combination, ending: Ending, taken: Probes) -> Scores:
        """Oriented so that higher stops, and NaN where a stop would have no answer to commit."""
        if isinstance(signal, Signal):
            value, commit = signal.family.score(taken, **dict(signal.knobs))
            value = -value if signal.family.stops_when.startswith("<") else value
        else:
            held = np.array([self._held(member)[taken.rows] for member in signal.members])
            holds = held != NONE
            value = (holds.any(axis=0) if signal.name == "any" else holds.all(axis=0)).astype(float)
            commit = held[holds.argmax(axis=0), np.arange(len(taken))]
        if ending == "probe":
            value = _answered(value, commit, taken.source["answer"])
        return Scores(value, commit)

    def _hold(self, rule: Rule) -> Ints:
        """For every source row: the row that `rule` commits as of its latest probe by then, or NONE."""
        taken = self.taken(rule.signal)
        value, commit = self._scores(rule.signal, rule.ending, taken)
        verdicts = np.where((value >= _level(rule)) & (taken.position >= rule.min_tokens), commit, NONE)
        trajectory = taken.source["trajectory"]
        latest = np.searchsorted(taken.rows, np.arange(len(trajectory)), side="right") - 1
        return np.where(latest >= taken.offsets[trajectory], np.append(verdicts, NONE)[latest], NONE)


def _level(rule: Rule) -> float:
    test = rule.signal.family.stops_when if isinstance(rule.signal, Signal) else ">="
    level = -rule.threshold if test.startswith("<") else rule.threshold
    return level if test.endswith("=") else float(np.nextafter(level, np.inf))


@numba.njit(cache=True)
def _answered(value: Reals, commit: Ints, answer: Ints) -> Reals:
    kept = np.empty_like(value)
    for i in range(len(value)):
        kept[i] = value[i] if answer[commit[i]] != NONE else np.nan
    return kept


@numba.njit(cache=True)
def _first_stops(offsets: Ints, position: Ints, value: Reals, levels: Reals, min_tokens: Ints) -> Ints:
    stops = np.full((len(levels), len(offsets) - 1), NONE)
    for t in range(len(offsets) - 1):
        i, end = offsets[t], offsets[t + 1]
        for r in range(len(levels)):
            # A rule no laxer than the one before cannot stop earlier, so its scan goes on from there.
            if r and (levels[r] < levels[r - 1] or min_tokens[r] < min_tokens[r - 1]):
                i = offsets[t]
            while i < end and not (position[i] >= min_tokens[r] and value[i] >= levels[r]):
                i += 1
            if i < end:
                stops[r, t] = i
    return stops
