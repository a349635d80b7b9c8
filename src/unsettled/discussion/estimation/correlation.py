"""Does gain fall as the margin grows?"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from unsettled.discussion.estimation.intervals import Estimate, Z
from unsettled.discussion.estimation.posteriors import point_gamma
from unsettled.discussion.theory.rates import critical_rate

MIN_SETTINGS = 5


def correlations(rows: Sequence[dict[str, Any]], halves: Sequence[np.ndarray]) -> list[dict[str, Any]]:
    """One row for all settings, with a null benchmark, and one for each benchmark if there are several."""
    groups: dict[str | None, list[int]] = {}
    for i, row in enumerate(rows):
        groups.setdefault(row["benchmark"], []).append(i)
    groups = {None: list(range(len(rows)))} | (groups if len(groups) > 1 else {})
    return [
        {"benchmark": benchmark, "settings": len(chosen)}
        | _correlate([rows[i] for i in chosen], [halves[i] for i in chosen])
        for benchmark, chosen in groups.items()
    ]


def spearman(x: np.ndarray, y: np.ndarray) -> float | None:
    """Over the pairs in which both are known. None if they are too few, or one side is constant."""
    known = np.isfinite(x) & np.isfinite(y)
    x, y = _ranks(x[known]), _ranks(y[known])
    if len(x) < MIN_SETTINGS or not (x.std() and y.std()):
        return None
    return float(np.corrcoef(x, y)[0, 1])


def _ranks(values: np.ndarray) -> np.ndarray:
    _, group, sizes = np.unique(values, return_inverse=True, return_counts=True)
    return (sizes.cumsum() - (sizes - 1) / 2)[group]


def _correlate(rows: list[dict[str, Any]], halves: list[np.ndarray]) -> dict[str, Any]:
    rho = spearman(*(np.array([row[name] for row in rows], float) for name in ("margin", "gain")))
    if rho is None:
        return {"reason": f"it needs {MIN_SETTINGS} settings or more that differ in margin and in gain"}
    centre = math.atanh(np.clip(rho, -1 + 1e-9, 1 - 1e-9))
    spread = Z * math.sqrt((1 + rho**2 / 2) / (len(rows) - 3))  # Bonett and Wright
    row: dict[str, Any] = Estimate(rho, math.tanh(centre - spread), math.tanh(centre + spread)).columns(
        "spearman"
    )
    if splits := _split_half(np.array(halves)):
        return row | Estimate.of(np.array(splits)).columns("split_half")
    return row | {"reason": "half of the tasks are too few to give margins for the split-half check"}


def _split_half(halves: np.ndarray) -> list[float]:
    """Margin and gain come from the same turns, so luck moves both. Here each comes from its own half."""
    opportunities, withheld, internalized, *_, scored, gained = np.moveaxis(halves, -1, 0)
    gamma = point_gamma(halves[..., 3:7])
    with np.errstate(invalid="ignore"):
        margin = withheld / opportunities - critical_rate(gamma, internalized / withheld)
        gain = (gained / scored)[..., ::-1]
    pairs = zip(margin.reshape(len(halves), -1).T, gain.reshape(len(halves), -1).T, strict=True)
    return [rho for pair in pairs if (rho := spearman(*pair)) is not None]
