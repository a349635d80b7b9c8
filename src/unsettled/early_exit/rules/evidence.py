"""Confidence, agreement and length, added up as evidence that more thinking will not pay.

Confidence alone misses long trajectories, whose trials run out; agreement alone is fooled early on. The
longer a trajectory has run, the less of either it takes to stop: it is then ever likelier to end wrong or
be cut off.
"""

import numba
import numpy as np
from pydantic import NonNegativeFloat, PositiveInt

from unsettled.early_exit.rules.probes import NONE, Flags, Ints, Probes, Reals
from unsettled.early_exit.rules.rule import Family, Scores
from unsettled.early_exit.settings import BANKS

LEAST_DOUBT = 1e-4  # so that no confidence counts for more than 9.2


def evidence(probes: Probes, hold_weight: float, patience: int, trials: int, bonus: float) -> Scores:
    """The sum of four terms, over dense probes and DEER's trials in order of position:

    - −ln(1 − c), with c the confidence of the latest trial since the answer last changed;
    - `hold_weight` times the share of the trajectory so far for which the answer has not changed;
    - 1 for every `patience` tokens;
    - `bonus`, once `trials` trials have been taken.
    """
    is_trial = probes.bank == BANKS.index("deer")
    sure, since, taken = _follow(probes.offsets, probes.position, probes.answer, is_trial, probes.confidence)
    held = (probes.position - since) / np.maximum(probes.position, 1)
    score = sure + hold_weight * held + probes.position / patience + bonus * (taken >= trials)
    return Scores(score, probes.rows)


@numba.njit(cache=True)
def _follow(
    offsets: Ints, position: Ints, answer: Ints, is_trial: Flags, confidence: Reals
) -> tuple[Reals, Ints, Ints]:
    """At each probe: the first term, the position from which the answer has held, and the trials so far."""
    sure, since, taken = np.zeros(len(answer)), position.copy(), is_trial.astype(np.int64)
    for t in range(len(offsets) - 1):
        for i in range(offsets[t], offsets[t + 1]):
            if i > offsets[t]:
                taken[i] += taken[i - 1]
                if answer[i] != NONE and answer[i] == answer[i - 1]:
                    sure[i], since[i] = sure[i - 1], since[i - 1]
            if is_trial[i]:
                sure[i] = -np.log(1 - min(confidence[i], 1) + LEAST_DOUBT)
    return sure, since, taken


EVIDENCE = Family(
    "evidence",
    evidence,
    {
        "hold_weight": NonNegativeFloat,
        "patience": PositiveInt,
        "trials": PositiveInt,
        "bonus": NonNegativeFloat,
    },
    banks=("dense", "deer"),
)
