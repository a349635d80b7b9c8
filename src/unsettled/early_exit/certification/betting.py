"""A finite-sample test that a rule's expected loss lies below a limit, and the search that it pays for.

A problem's loss X is the share of its trajectories that the rule turns wrong, less the share that it turns
right, times the problem's weight. So X is at most the largest weight w. A bettor stakes a fraction f of what
is safe on each problem, and so multiplies her wealth by 1 + f (limit − X) / (w − limit). If the mean expected
loss is at least the limit, the product's expectation is at most 1, even when problems differ in distribution
(by the AM-GM inequality). By Markov's inequality it then reaches 1 / δ with probability at most δ.

This is the betting test of Waudby-Smith and Ramdas (2024). With f = 1 and no loss it is the exact binomial
test. Stakes and the order of the rules come from other problems than those tested.
"""

import math
from dataclasses import dataclass

import numba
import numpy as np

from unsettled.early_exit.rules.probes import Flags, Ints, Reals

STAKES = np.array([0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98])


@dataclass(frozen=True)
class Sample:
    """Some rules on independent problems."""

    losses: Reals  # [rules, problems], each between -1 and 1
    weights: Reals  # [problems], with mean 1

    @property
    def drop(self) -> Reals:
        return self.losses @ self.weights / len(self.weights)

    def log_wealth(self, stakes: Reals, limit: float) -> Reals:
        """[rules, stakes], from stakes of that shape."""
        return _log_wealth(self.losses, self.weights, stakes / (self.weights.max() - limit), limit)


def best_stakes(sample: Sample, limit: float) -> tuple[Reals, Reals]:
    """Each rule's stake and the log-wealth per problem that it earns, had one more problem been lost whole.

    That imagined loss keeps a rule that happened to lose nothing from staking everything.
    """
    wealth = sample.log_wealth(np.tile(STAKES, (len(sample.losses), 1)), limit) + np.log1p(-STAKES)
    return STAKES[wealth.argmax(axis=1)], wealth.max(axis=1) / len(sample.weights)


def front(growth: Reals, saving: Reals) -> Ints:
    """The rules that no other beats in both growth and saving, from the surest to the most saving."""
    order = np.lexsort((-saving, -growth))
    best_before = np.maximum.accumulate(np.append(0, saving[order]))[:-1]
    return order[saving[order] > best_before]


def shares(rules: int) -> Reals:
    """Of the error rate: half for the surest rule, and the rest in equal parts."""
    return np.append(0.5, np.full(rules - 1, 0.5 / (rules - 1))) if rules > 1 else np.ones(rules)


def passing(log_wealth: Reals, error_rate: float) -> Flags:
    """Wiens's fallback procedure: a rule that passes hands its share of the error rate on to the next.

    The chance that any rule above the limit passes is at most `error_rate`.
    """
    passed, level = np.zeros(len(log_wealth), bool), 0.0
    for i, share in enumerate(shares(len(log_wealth))):
        level += share * error_rate
        passed[i] = log_wealth[i] >= -math.log(level)
        level *= passed[i]
    return passed


def problems_needed(sample: Sample, limit: float, error_rate: float) -> int | None:
    """About how many such problems it takes for one of these rules to pass on its share of the error rate.

    None if no number would do.
    """
    wealth = sample.log_wealth(np.tile(STAKES, (len(sample.losses), 1)), limit).max(axis=1)
    progress = (wealth / -np.log(shares(len(wealth)) * error_rate)).max()
    return math.ceil(len(sample.weights) / progress) if progress > 0 else None


@numba.njit(cache=True)
def _log_wealth(losses: Reals, weights: Reals, bets: Reals, limit: float) -> Reals:
    wealth = np.zeros(bets.shape)
    for r in range(len(losses)):
        changed = np.flatnonzero(losses[r])
        for k, bet in enumerate(bets[r]):
            wealth[r, k] = (len(weights) - len(changed)) * np.log1p(bet * limit)
            for p in changed:
                wealth[r, k] += np.log1p(bet * (limit - weights[p] * losses[r, p]))
    return wealth
