"""The mean field with K answers. Answer 0 is the correct one."""

import itertools
import math
from functools import lru_cache

import numpy as np

from unsettled.discussion.theory.rates import Rates


def views(peers: int, options: int) -> int:
    """How many different tallies of statements an agent can see. `step` goes through them all."""
    return math.comb(peers + options - 1, peers)


def scattered(p: float, options: int) -> np.ndarray:
    """Shares when the errors are spread evenly over the wrong answers."""
    return np.array([p] + [(1 - p) / (options - 1)] * (options - 1))


def majority(seen: np.ndarray) -> np.ndarray:
    """The plurality of each tally `seen[..., answer]`, or -1 on a tie."""
    leads = seen == seen.max(-1, keepdims=True)
    return np.where(leads.sum(-1) == 1, leads.argmax(-1), -1)


def step(rates: Rates, peers: int, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The share of beliefs and of statements that each answer holds one round later."""
    seen, orderings = _tallies(peers, len(x))
    weight = orderings * np.prod((y / y.sum()) ** seen, axis=1)
    leader = majority(seen)[:, None] == np.arange(len(x))  # [tally, answer]
    mass = weight[:, None] * x  # [tally, belief]
    withheld = mass * rates.c * (leader.any(1, keepdims=True) & ~leader)
    converts = withheld.sum(1) @ leader

    rethinks = (mass - withheld) * rates.rho * (1 - seen / peers)
    wrong_seen = seen * (np.arange(len(x)) > 0)
    wrong_total = wrong_seen.sum(1, keepdims=True)
    misled = rethinks * (1 - rates.r) * (wrong_total > 0)
    beliefs = x + rates.a * (converts - withheld.sum(0)) - rates.r * rethinks.sum(0) - misled.sum(0)
    beliefs += misled.sum(1) @ (wrong_seen / np.maximum(wrong_total, 1))
    beliefs[0] += rates.r * rethinks.sum()
    return beliefs, x + converts - withheld.sum(0)


@lru_cache(maxsize=4)
def _tallies(peers: int, options: int) -> tuple[np.ndarray, np.ndarray]:
    """Every way to spread the statements over the answers, and the number of orderings of each."""
    slots = peers + options - 1
    bars = np.array([(-1, *cut, slots) for cut in itertools.combinations(range(slots), options - 1)])
    seen = np.diff(bars) - 1
    log_factorial = np.array([math.lgamma(n + 1) for n in range(peers + 1)])
    return seen, np.exp(log_factorial[peers] - log_factorial[seen].sum(1))
