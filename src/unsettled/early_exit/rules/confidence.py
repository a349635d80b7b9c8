"""Families that read the model's confidence in a trial answer, taken just before each "wait"."""

import numpy as np
import pyarrow.compute as pc

from unsettled.early_exit.rules.probes import Probes, Reals
from unsettled.early_exit.rules.rule import Family, Scores
from unsettled.early_exit.settings import Schedule

WAITS = Schedule(banks=("deer",))


def confidence(probes: Probes) -> Scores:
    return Scores(probes.confidence, probes.rows)


def degeneration(probes: Probes, needs_close: bool) -> Scores:
    """CoDE-Stop: infinite at a confident trial, and otherwise, from the third trial on, its D.

    D sums 1 + ln(T / Tᵢ) over the positions Tᵢ at which confidence fell, T being the current position.
    """
    sure = _geometric_confidence(probes)
    fell = (probes.ordinal > 0) & (sure < np.roll(sure, 1))
    log_position = np.log(np.maximum(probes.position, 1))
    score = np.zeros(len(probes))
    for first, end in zip(probes.offsets[:-1], probes.offsets[1:], strict=True):
        falls, logs = fell[first:end], log_position[first:end]
        score[first:end] = np.cumsum(falls) * (1 + logs) - np.cumsum(falls * logs)
    bar = np.array([0.9, 0.925, 0.95])[np.minimum(probes.ordinal, 2)]
    confident = (sure > bar) & (probes.closed_thinking | (not needs_close))
    return Scores(np.where(confident, np.inf, np.where(probes.ordinal >= 2, score, np.nan)), probes.rows)


def _geometric_confidence(probes: Probes) -> Reals:
    later = pc.list_slice(probes.stored("logprobs"), 1)  # the first token only opens the box
    owner = np.asarray(pc.list_parent_indices(later))
    total = np.bincount(owner, np.asarray(later.flatten()), len(probes))
    count = np.bincount(owner, minlength=len(probes))
    return np.where(count > 0, np.exp(total / np.maximum(count, 1)), 0)


DEER = Family("deer", confidence, schedule=WAITS, stops_when=">")
DEER_PUBLISHED = Family(
    "deer_published",
    confidence,
    schedule=Schedule(banks=("deer",), limit=10),
    stops_when=">",
    ending="readout",
)
CODE_STOP = Family(
    "code_stop",
    degeneration,
    knobs={"needs_close": bool},
    schedule=WAITS,
    stops_when=">",
    ending="readout",
    columns=("logprobs",),
)
