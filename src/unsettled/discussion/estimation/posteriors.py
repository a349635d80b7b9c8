"""Grid posteriors: a rate that varies between tasks, and the flow between wrong and correct beliefs."""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache

import numpy as np
from scipy.special import gammaln

from unsettled.discussion.estimation.intervals import Estimate
from unsettled.discussion.estimation.tally import Flow, TaskFlow

MEANS = np.linspace(0.001, 0.999, 401)
_CONCENTRATIONS = np.geomspace(0.5, 1e4, 60)
_ALPHA = np.outer(MEANS, _CONCENTRATIONS)  # upside down it is beta, since the means are symmetric

# The flow grid holds the cells with u + v <= 1. Sums and differences of its values lie on grids too.
_SIDE = np.linspace(1e-4, 1 - 1e-4, 401)
_U, _V = np.nonzero(np.add.outer(np.arange(401), np.arange(401)) <= 400)
_GAMMAS = (np.arange(801) - 400) * (_SIDE[1] - _SIDE[0])
_RHOS = 2 * _SIDE[0] + np.arange(401) * (_SIDE[1] - _SIDE[0])


def mean_rate(tasks: Mapping[tuple[int, int], int]) -> np.ndarray:
    """The Beta-Binomial posterior over `MEANS`, from the number of tasks with each (events, trials)."""
    events: Counter[int] = Counter()
    others: Counter[int] = Counter()
    log_likelihood = np.zeros_like(_ALPHA)
    by_concentration = np.zeros_like(_CONCENTRATIONS)
    for (k, n), count in sorted(tasks.items()):
        events[k] += count
        others[n - k] += count
        by_concentration += count * (gammaln(_CONCENTRATIONS + n) - gammaln(_CONCENTRATIONS))
    for k, count in events.items():
        log_likelihood += count * _log_rising(k)
    for k, count in others.items():
        log_likelihood += count * _log_rising(k)[::-1]
    return _normalize(log_likelihood - by_concentration).sum(1)


@lru_cache(maxsize=64)
def _log_rising(k: int) -> np.ndarray:
    return gammaln(_ALPHA + k) - gammaln(_ALPHA)


class FlowPosterior:
    """Of u and v. Under dissent d, a wrong belief flips with chance u·d and a correct one with v·d."""

    def __init__(self, flows: Mapping[Flow, int], tempering: float = 1.0) -> None:
        sides = np.zeros((2, len(_SIDE)))
        for flow, count in sorted(flows.items()):
            chance = _SIDE * flow.dissent
            sides[int(flow.entered_correct)] += count * np.log(chance if flow.flipped else 1 - chance)
        self.weights = _normalize(tempering * (sides[0, _U] + sides[1, _V]))
        self._gamma_weights = np.bincount(_U - _V + 400, self.weights, len(_GAMMAS))

    @property
    def gamma(self) -> Estimate:
        return Estimate.on_grid(_GAMMAS, self._gamma_weights)

    @property
    def gamma_variance(self) -> float:
        return float((_GAMMAS - self.gamma.value) ** 2 @ self._gamma_weights)

    @property
    def rho(self) -> Estimate:
        return Estimate.on_grid(_RHOS, np.bincount(_U + _V, self.weights, len(_RHOS)))

    def draw(self, draws: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        cells = draw(self.weights, draws, rng)
        return _SIDE[_U[cells]], _SIDE[_V[cells]]


def draw(weights: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
    return rng.choice(len(weights), draws, p=weights)


def point_gamma(flow: np.ndarray) -> np.ndarray:
    """Flips over dissent, up minus down, from sums `[..., field of TaskFlow]`. NaN if a group is empty."""
    with np.errstate(invalid="ignore"):
        return flow[..., 0] / flow[..., 1] - flow[..., 2] / flow[..., 3]


def tempering(
    untempered: FlowPosterior, tasks: Mapping[TaskFlow, int], resamples: int, rng: np.random.Generator
) -> float:
    """The power that widens the posterior to the spread seen when whole tasks are resampled."""
    patterns = sorted(tasks)
    flows, counts = np.array(patterns), np.array([tasks[pattern] for pattern in patterns])
    total, shares = counts.sum(), counts / counts.sum()
    gammas = point_gamma(np.array([rng.multinomial(total, shares) @ flows for _ in range(resamples)]))
    gammas = gammas[np.isfinite(gammas)]
    spread = gammas.var() if len(gammas) > 1 else 0
    return min(1.0, untempered.gamma_variance / float(spread)) if spread > 1e-15 else 1.0


def _normalize(log_weights: np.ndarray) -> np.ndarray:
    weights = np.exp(np.maximum(log_weights - log_weights.max(), -200))  # subnormal numbers are slow
    return weights / weights.sum()
