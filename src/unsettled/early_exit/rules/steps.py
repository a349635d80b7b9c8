"""Families that watch the ends of reasoning steps. They see no answer, so a stop ends in a readout."""

from functools import partial
from typing import Annotated

import numba
import numpy as np
from pydantic import Field, PositiveInt

from unsettled.early_exit.rules.probes import Ints, Probes, Reals
from unsettled.early_exit.rules.rule import Family, Scores
from unsettled.early_exit.settings import Schedule

EAT_FIRST_READING = 4


def margin(probes: Probes) -> Scores:
    """ThinkBrake: logp(top token) − logp(end of thinking)."""
    return Scores(probes.signal, probes.rows)


def entropy_variance(probes: Probes, alpha: float) -> Scores:
    """EAT: the moving variance of the entropy of the answer's first token. Both averages start at 0."""
    variance = _moving_variance(probes.offsets, probes.signal, alpha)
    return Scores(np.where(probes.ordinal + 1 >= EAT_FIRST_READING, variance, np.nan), probes.rows)


def least_similarity(probes: Probes, window_size: int) -> Scores:
    """The lowest cosine between successive steps, among the last few."""
    return Scores(_window_min(probes.ordinal, probes.signal, window_size), probes.rows)


@numba.njit(cache=True)
def _moving_variance(offsets: Ints, readings: Reals, alpha: float) -> Reals:
    variances = np.full(len(readings), np.nan)
    for t in range(len(offsets) - 1):
        mean = variance = 0.0
        for i in range(offsets[t], offsets[t + 1]):
            if not np.isnan(readings[i]):
                mean += alpha * (readings[i] - mean)
                variance += alpha * ((readings[i] - mean) ** 2 - variance)
                variances[i] = variance
    return variances


@numba.njit(cache=True)
def _window_min(ordinal: Ints, readings: Reals, size: int) -> Reals:
    least = np.full(len(readings), np.nan)
    for i in np.flatnonzero(ordinal + 1 >= size):
        least[i] = readings[i + 1 - size : i + 1].min()
    return least


_family = partial(Family, ending="readout", answers=False)
THINKBRAKE = _family("thinkbrake", margin, schedule=Schedule(banks=("margin",)), stops_when="<=")
EAT = _family(
    "eat",
    entropy_variance,
    knobs={"alpha": Annotated[float, Field(gt=0, le=1)]},
    schedule=Schedule(banks=("entropy",)),
    stops_when="<",
)
SIMILARITY = _family(
    "similarity",
    least_similarity,
    knobs={"window_size": PositiveInt},
    schedule=Schedule(banks=("similarity",)),
)
