"""Families that count successive probes: Dynasor, agreement across wordings, and a fixed budget."""

from functools import lru_cache

import numpy as np
from pydantic import PositiveInt

from unsettled.early_exit.rules.probes import NONE, Flags, Ints, Probes
from unsettled.early_exit.rules.rule import Family, Scores
from unsettled.early_exit.settings import BANKS
from unsettled.grading import grader

EQUIVALENCE_TIMEOUT_S = 1.0


def dynasor(probes: Probes, window_size: int) -> Scores:
    """Whether the last few answers are non-empty, free of hedges and mathematically equal."""
    usable = (probes.answer != NONE) & probes.certain
    follows = (probes.ordinal > 0) & usable & np.roll(usable, 1)
    differing = np.flatnonzero(follows & (probes.answer != np.roll(probes.answer, 1)))
    answers = probes.stored("answer")
    pairs = zip(answers.take(differing - 1).to_pylist(), answers.take(differing).to_pylist(), strict=True)
    follows[differing] = [_equivalent(*pair) for pair in pairs]
    return Scores((usable & (_streak(follows) >= window_size)).astype(float), probes.rows)


def wordings(probes: Probes, window_size: int) -> Scores:
    """Whether both wordings gave one and the same answer at each of the last few positions."""
    follows = (probes.ordinal > 0) & (probes.answer == np.roll(probes.answer, 1))
    agreed = (probes.bank == BANKS.index("wording")) & (_streak(follows) >= 2 * window_size)
    return Scores(agreed.astype(float), probes.rows)


def always(probes: Probes) -> Scores:
    """With `after: N`, a budget of N tokens that pays for one probe."""
    return Scores(np.ones(len(probes)), probes.rows)


def _streak(follows: Flags) -> Ints:
    """The length of the run that ends at each probe, given which probes continue a run."""
    index = np.arange(len(follows))
    return index - np.maximum.accumulate(np.where(follows, 0, index)) + 1


@lru_cache(maxsize=1 << 16)
def _equivalent(earlier: str, later: str) -> bool:
    return grader.grade([(earlier, later)], EQUIVALENCE_TIMEOUT_S) == [grader.Outcome.equal]


_WINDOW = {"window_size": PositiveInt}
DYNASOR = Family("dynasor", dynasor, _WINDOW, threshold=None, version=f"grader {grader.REVISION}")
WORDINGS = Family("wordings", wordings, _WINDOW, banks=("dense", "wording"), threshold=None)
BUDGET = Family("budget", always, threshold=None)
