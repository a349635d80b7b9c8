"""What rules would have cost and scored on recorded trajectories.

A rule that stops at position s pays s plus the output tokens of its probes so far. One that never stops pays
the whole trajectory plus all its probes, and keeps the baseline's verdict. Probe prefill is counted apart.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numba
import numpy as np
import pyarrow as pa

from unsettled.early_exit.rules.decisions import Decider, Group, Stops
from unsettled.early_exit.rules.probes import NONE, Flags, Ints, Probes
from unsettled.early_exit.settings import BANKS
from unsettled.errors import InputError

VERSION = 1  # part of every replay's identity: raise it when any built-in rule's result would change
MEASURES = ("correct", "lost", "stopped", "main_tokens", "probe_tokens", "probe_prompt_tokens")


@dataclass(frozen=True)
class Recorded:
    """Trajectories within a budget: their probes, and what no rule may see."""

    probes: Probes
    trajectories: pa.Table  # trajectory_id, problem_id and final_answer, in the order that `probes` numbers
    tokens: Ints  # [trajectories], capped at the budget
    correct: Flags  # [trajectories]; false unless it finished within the budget
    probe_correct: Flags  # [source rows]


def totals(groups: Sequence[Group], recorded: Recorded) -> Ints:
    """[measures, rules]: each of MEASURES, summed over the trajectories."""
    return np.concatenate([measured.sum(axis=2) for _, measured in outcomes(groups, recorded)], axis=1)


def outcomes(groups: Sequence[Group], recorded: Recorded) -> Iterator[tuple[Stops, Ints]]:
    """For each group: its stops, and [measures, rules, trajectories]."""
    decider = Decider(recorded.probes)
    for rules in groups:
        stops = decider.stops(rules)
        taken, closing = stops.taken, np.zeros((2, 0), np.int64)
        if rules.first.ending == "readout":
            readouts = _readouts(recorded.probes, stops)
            stops = stops._replace(commit=readouts.rows)
            unpaid = readouts.rows != taken.rows
            closing = np.array([readouts.output_tokens, readouts.prompt_tokens]) * unpaid
        probes = taken.offsets, taken.position, taken.spent, closing, stops.commit, recorded.probe_correct
        yield stops, _account(stops.at, recorded.tokens, recorded.correct, *probes)


def _readouts(probes: Probes, stops: Stops) -> Probes:
    """The readout at the position of each probe taken. Only those at which a rule stops need to exist."""
    bank = probes.where(probes.bank == BANKS.index("readout"))
    have = np.append(bank.trajectory << 32 | bank.position, np.iinfo(np.int64).max)
    wanted = stops.taken.trajectory << 32 | stops.taken.position
    found = np.searchsorted(have, wanted)
    if (have[found] != wanted)[stops.at[stops.at != NONE]].any():
        raise InputError(
            "a rule that ends in a readout stops where none was recorded. Readouts are collected at "
            "paragraph ends and before each 'wait': give the rule one of those schedules, or ending: probe."
        )
    return probes.at(np.append(bank.rows, 0)[found])


@numba.njit(cache=True)
def _account(
    at: Ints,
    tokens: Ints,
    correct: Flags,
    offsets: Ints,
    position: Ints,
    spent: Ints,
    closing: Ints,
    commit: Ints,
    probe_correct: Flags,
) -> Ints:
    measured = np.empty((len(MEASURES), at.shape[0], at.shape[1]), np.int64)
    for r in range(at.shape[0]):
        for t in range(at.shape[1]):
            i = at[r, t]
            stopped = i != NONE
            right = probe_correct[commit[i]] if stopped else correct[t]
            end = i + 1 if stopped else offsets[t + 1]
            measured[0, r, t] = right
            measured[1, r, t] = correct[t] and not right
            measured[2, r, t] = stopped
            measured[3, r, t] = position[i] if stopped else tokens[t]
            for kind in range(2):
                readout = closing[kind, i] if stopped and closing.size else 0
                measured[4 + kind, r, t] = spent[kind, end] - spent[kind, offsets[t]] + readout
    return measured
