"""95% intervals."""

import math
from typing import NamedTuple

import numpy as np

Z = 1.959964


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    @classmethod
    def of(cls, draws: np.ndarray) -> "Estimate":
        return cls(float(draws.mean()), *np.quantile(draws, (0.025, 0.975)).tolist())

    @classmethod
    def on_grid(cls, values: np.ndarray, weights: np.ndarray) -> "Estimate":
        low, high = values[np.searchsorted(weights.cumsum(), (0.025, 0.975))].tolist()
        return cls(float(values @ weights), low, high)

    def columns(self, name: str) -> dict[str, float]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def wilson(events: int, trials: int) -> Estimate:
    f, pull = events / trials, Z**2 / trials
    spread = Z * math.sqrt(f * (1 - f) / trials + pull / (4 * trials))
    low, high = ((f + pull / 2 + side * spread) / (1 + pull) for side in (-1, 1))
    return Estimate(f, low if events else 0.0, high if events < trials else 1.0)


def paired_difference(gained: int, lost: int, pairs: int) -> Estimate:
    """Bonett and Price's interval, which keeps its width when no pair differs."""
    up, down = (gained + 1) / (pairs + 2), (lost + 1) / (pairs + 2)
    spread = Z * math.sqrt((up + down - (up - down) ** 2) / (pairs + 2))
    return Estimate((gained - lost) / pairs, max(up - down - spread, -1), min(up - down + spread, 1))
