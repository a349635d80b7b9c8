"""95% intervals of macro averages, by a Bayesian bootstrap over problems.

Each draw gives every problem one random weight, which all its seeds and models share. A plain bootstrap has
no width when no problem shows a loss, so two imagined problems at the ends of the figure's range take part
with half a problem's weight each (Jeffreys' prior), spread over the benchmarks.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unsettled.early_exit.rules.probes import Reals

DRAWS, DRAWS_AT_ONCE = 4000, 500
PRIOR_WEIGHT = 0.5


class Ratios(NamedTuple):
    """One benchmark. In each environment, a figure is its `amounts` summed over its `sizes` summed."""

    amounts: Reals  # [environments, problems, figures]
    sizes: Reals  # [environments, problems]


def macro_interval(benchmarks: Sequence[Ratios], lowest: float, highest: float) -> Reals:
    """[3, figures]: the mean over all environments, then the interval's low and high ends."""
    rng = np.random.default_rng(0)
    observed = np.concatenate([b.amounts.sum(1) / np.maximum(b.sizes.sum(1), 1)[:, None] for b in benchmarks])
    draws = np.zeros((DRAWS, observed.shape[1]))
    for some in np.split(draws, DRAWS // DRAWS_AT_ONCE):
        for amounts, sizes in benchmarks:
            weights = rng.standard_exponential((len(some), sizes.shape[1]))
            imagined = rng.gamma(PRIOR_WEIGHT / len(benchmarks), size=(len(some), 2))
            usual = np.maximum(sizes.mean(axis=1), 1)  # the size of an imagined problem
            total = weights @ sizes.T + np.outer(imagined.sum(axis=1), usual)
            amount = (
                np.tensordot(weights, amounts, (1, 1))
                + np.outer(imagined @ [lowest, highest], usual)[..., None]
            )
            some += (amount / total[..., None]).sum(axis=1)
    value = observed.mean(axis=0)
    low, high = np.quantile(draws / len(observed), (0.025, 0.975), axis=0)
    return np.array([value, np.minimum(low, value), np.maximum(high, value)])
