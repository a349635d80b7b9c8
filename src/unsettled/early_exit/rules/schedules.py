"""Which of the recorded probes a schedule takes. The choice never depends on a probe's result."""

import numba
import numpy as np

from unsettled.early_exit.rules.probes import Flags, Ints, Probes
from unsettled.early_exit.settings import BANKS, GRID_BANKS, TRIGGERS, Schedule

DENSE, EVENTS = BANKS.index("dense"), BANKS.index("events")
FOLLOWS_TEXT = np.array([bank not in GRID_BANKS for bank in BANKS])
ENTROPY_DROP = 1 << TRIGGERS.index("entropy_drop")


def take(schedule: Schedule, probes: Probes) -> Probes:
    listed = np.array([bank in schedule.banks for bank in BANKS])
    probes = probes.where(
        listed[probes.bank] & (FOLLOWS_TEXT[probes.bank] | (probes.position >= schedule.start))
    )
    due = FOLLOWS_TEXT[probes.bank] | ((probes.position - schedule.start) % schedule.every == 0)
    if schedule.triggers:
        due |= _triggered(schedule, probes)
    if listed[DENSE] and listed[EVENTS]:
        due = _merge(probes, due)
    if schedule.gap:
        due = _space_out(probes.offsets, probes.position, due, schedule.gap)
    probes = probes.where(due)
    return probes.where(probes.ordinal < schedule.limit) if schedule.limit else probes


def _triggered(schedule: Schedule, probes: Probes) -> Flags:
    wanted = sum(1 << TRIGGERS.index(trigger) for trigger in set(schedule.triggers))
    sharp = (probes.entropy_drop >= schedule.min_entropy_drop) & (probes.entropy_z >= schedule.min_entropy_z)
    return probes.triggers & np.where(sharp, wanted, wanted & ~ENTROPY_DROP) != 0


def _merge(probes: Probes, due: Flags) -> Flags:
    """The dense and event banks ask the same thing, so where both have a position the dense probe serves."""
    same_place = (np.diff(probes.position) == 0) & (np.diff(probes.trajectory) == 0)
    dense = np.flatnonzero(same_place & (probes.bank[:-1] == DENSE) & (probes.bank[1:] == EVENTS))
    due[dense] |= due[dense + 1]
    due[dense + 1] = False
    return due


@numba.njit(cache=True)
def _space_out(offsets: Ints, position: Ints, due: Flags, gap: int) -> Flags:
    taken = np.zeros_like(due)
    for t in range(len(offsets) - 1):
        earliest = 0
        for i in range(offsets[t], offsets[t + 1]):
            if due[i] and position[i] >= earliest:
                taken[i] = True
                earliest = position[i] + gap
    return taken
