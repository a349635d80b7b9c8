"""Self-consensus: stop when enough of the last few probes give one answer."""

from typing import Literal

import numba
import numpy as np
from pydantic import PositiveInt

from unsettled.early_exit.rules.probes import NONE, Flags, Ints, Probes, Reals
from unsettled.early_exit.rules.rule import Family, Scores


def agreement(probes: Probes, validity: str, window_size: int, certainty: bool) -> Scores:
    """The share of a full window that its commonest valid answer fills. Of tied answers, the latest wins.

    With `certainty`, there is no score unless every probe in the window that gave that answer is certain.
    """
    valid = probes.shaped if validity == "shape" else probes.answer != NONE
    window = probes.offsets, probes.rows, probes.answer, valid, probes.certain
    return Scores(*_slide(*window, window_size, certainty))


@numba.njit(cache=True)
def _slide(
    offsets: Ints, rows: Ints, answer: Ints, valid: Flags, certain: Flags, size: int, certainty: bool
) -> tuple[Reals, Ints]:
    share = np.full(len(rows), np.nan)
    commit = rows.copy()
    votes = np.zeros(answer.max() + 1 if len(answer) else 0, np.int64)
    doubts = np.zeros_like(votes)
    for t in range(len(offsets) - 1):
        first, end = offsets[t], offsets[t + 1]
        leader = NONE  # the latest probe in the window that gave the commonest answer
        for i in range(first, end):
            gone = i - size
            if valid[i]:
                votes[answer[i]] += 1
                doubts[answer[i]] += not certain[i]
            if gone >= first and valid[gone]:
                votes[answer[gone]] -= 1
                doubts[answer[gone]] -= not certain[gone]
                lost_a_vote = answer[gone] == answer[leader] and not (valid[i] and answer[i] == answer[gone])
                if lost_a_vote and 2 * votes[answer[leader]] <= size:  # a majority needs no recount
                    leader = NONE
                    for j in range(gone + 1, i):
                        if valid[j] and (leader == NONE or votes[answer[j]] >= votes[answer[leader]]):
                            leader = j
            if valid[i] and (leader == NONE or votes[answer[i]] >= votes[answer[leader]]):
                leader = i
            if leader != NONE and gone + 1 >= first and not (certainty and doubts[answer[leader]]):
                share[i] = votes[answer[leader]] / size
                commit[i] = rows[leader]
        for i in range(max(first, end - size), end):
            if valid[i]:
                votes[answer[i]] = doubts[answer[i]] = 0
    return share, commit


CONSENSUS = Family(
    "consensus",
    agreement,
    knobs={"validity": Literal["nonempty", "shape"], "window_size": PositiveInt, "certainty": bool},
    threshold="share",
)
