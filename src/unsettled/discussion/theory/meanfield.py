"""An endless team with two answers. X and Y are the correct shares of beliefs and of statements."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np

from unsettled.discussion.theory.rates import Exposure, Rates, Real, critical_rate, moves

# Values of Y at which fixed points are bracketed: dense near either consensus, where they are born.
_GRID = np.sin(np.linspace(0, np.pi / 2, 4002)[1:-1]) ** 2
_PRECISION = 1e-7
_MAX_ROUNDS = 10_000


def step(rates: Rates, peers: int, x: Real, y: Real) -> tuple[Real, Real]:
    """(X, Y) one round later."""
    up, down, speaks_up, speaks_down = _flows(rates, _exposures(peers, y))
    return x + (1 - x) * up - x * down, x * (1 - speaks_down) + (1 - x) * speaks_up


def trajectory(rates: Rates, peers: int, p: float, rounds: int) -> list[tuple[float, float]]:
    """(X, Y) at rounds 0 to `rounds`, when a share p starts correct."""
    states = [(p, p)]
    for _ in range(rounds):
        x, y = step(rates, peers, *states[-1])
        states.append((float(x), float(y)))
    return states


def growth(rates: Rates, peers: int, correct: bool = False) -> float:
    """The leading eigenvalue at the all-wrong or all-correct consensus. Above 1, a small minority grows."""
    u, v = rates.rho * rates.r, rates.rho * (1 - rates.r)
    gained, lost = (v, u) if correct else (u, v)
    c, converted, lone = rates.c, rates.c * rates.a, peers == 1
    jacobian = [
        [1 - converted - (1 - c) * lost, converted + (1 - c) * gained if lone else gained],
        [1 - c, c if lone else 0],
    ]
    return float(np.abs(np.linalg.eigvals(jacobian)).max())


def threshold(rates: Rates, peers: int) -> float | None:
    """c*, or None where there is no threshold: one visible peer never holds back a correcting team."""
    return None if peers == 1 and rates.gamma > 0 else float(critical_rate(rates.gamma, rates.a))


def jump_point(rates: Rates, peers: int) -> float | None:
    """c_J: the smallest c at which a wrong majority can last. `rates.c` is not used."""
    if not (c_star := threshold(rates, peers)):
        return c_star

    def traps(c: float) -> bool:
        return bool((_drift(replace(rates, c=c), _grid_exposures(peers), _GRID)[_GRID < 0.5] <= 0).any())

    return _first(traps, 0, c_star)


def boundary(rates: Rates, peers: int) -> float | None:
    """p*: the smallest initial share that ends with a correct majority, or None if none below 1 does."""
    if rates.gamma == 0 or (peers == 1 and rates.c == 1):  # nothing favours either answer
        return 0.5
    rising = _drift(rates, _grid_exposures(peers), _GRID) > 0
    winning = np.flatnonzero(rising & (_GRID > 0.5))
    if not len(winning):
        return None
    falling = np.flatnonzero(~rising[: winning[0]])
    if not len(falling):
        return 0.0

    # The saddle between the basins. A team that passes it in both X and Y never comes back, which decides
    # in a few rounds what iterating to the limit would decide in thousands.
    low, high = _GRID[falling[-1] : falling[-1] + 2]
    saddle_y = _first(lambda y: _drift(rates, _exposures(peers, y), y) > 0, low, high)
    up, down, *_ = _flows(rates, _exposures(peers, saddle_y))
    saddle_x = up / (up + down)

    def wins(p: float) -> bool:
        x = y = p
        for _ in range(_MAX_ROUNDS):
            if (x > saddle_x) == (y > saddle_y):
                break
            x, y = step(rates, peers, x, y)
        return y > saddle_y

    return _first(wins, 0, 1)


def _exposures(peers: int, y: Real) -> tuple[Exposure, Exposure]:
    """Of an agent with the wrong belief, and of one with the correct belief."""
    k, share = np.arange(peers + 1), np.asarray(y, float)[..., None]
    weights = _binomials(peers) * share**k * (1 - share) ** (peers - k)
    return Exposure.of(weights), Exposure.of(weights[..., ::-1])


@lru_cache(maxsize=16)
def _binomials(n: int) -> np.ndarray:
    return np.array([math.comb(n, k) for k in range(n + 1)], float)


@lru_cache(maxsize=16)
def _grid_exposures(peers: int) -> tuple[Exposure, Exposure]:
    return _exposures(peers, _GRID)


def _flows(rates: Rates, exposures: tuple[Exposure, Exposure]) -> tuple[Real, Real, Real, Real]:
    """The chances that a belief turns correct or turns wrong, and that a statement alone does."""
    wrong, correct = moves(rates, exposures[0], False), moves(rates, exposures[1], True)
    return wrong[1] + wrong[2], correct[1] + correct[2], wrong[0], correct[0]


def _drift(rates: Rates, exposures: tuple[Exposure, Exposure], y: Real) -> Real:
    """Has the sign of Y' - Y once X has settled for this Y. Its roots are the fixed points."""
    up, down, speaks_up, speaks_down = _flows(rates, exposures)
    return up * (1 - speaks_down - y) + down * (speaks_up - y)


def _first(holds: Callable[[float], bool], low: float, high: float) -> float:
    """Bisection for the smallest value at which `holds` is true, or `high`."""
    while high - low > _PRECISION:
        middle = (low + high) / 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return float(high)
