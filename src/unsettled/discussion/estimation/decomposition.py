"""How much of the variation in withholding belongs to the model, the benchmark and the instruction.

    logit c = μ + α[model] + β[benchmark] + δ[model, benchmark] + κ[instruction] + e[setting] (+ t[task])

Gibbs sampling, in time proportional to the number of settings. Both methods reduce each setting to one normal
observation of its logit: "normal" once, from its interval; "binomial" on every sweep, from its tasks' counts.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logit

from unsettled.discussion.arms import CONTROL
from unsettled.discussion.estimation.intervals import Estimate
from unsettled.discussion.settings import EstimateSettings

Rows = list[dict[str, Any]]
COMPONENTS = ("model", "benchmark", "model_by_benchmark", "instruction", "setting")
INSTRUCTION_VARIANCE = 9.0


@dataclass
class _Term:
    names: list[Any]
    level: np.ndarray  # of each setting
    effects: np.ndarray
    variance: float = 1.0

    @classmethod
    def of(cls, values: Sequence[Hashable]) -> "_Term":
        names = sorted(set(values), key=lambda name: (name != CONTROL, name))
        index = {name: i for i, name in enumerate(names)}
        return cls(names, np.array([index[value] for value in values], int), np.zeros(len(names)))


def decompose(
    rows: Rows, counts: Sequence[Mapping[tuple[int, int], int]], settings: EstimateSettings
) -> tuple[Rows, Rows]:
    """Each component's share of the variance, and each level's effect. `counts` are the rows' withholding."""
    terms = {name: _Term.of([row[name] for row in rows]) for name in ("model", "benchmark", "instruction")}
    terms = {name: term for name, term in terms.items() if len(term.names) > 1}
    common = {"method": settings.decomposition, "settings": len(rows)}
    if not terms or len(rows) <= 1 + sum(len(term.names) - 1 for term in terms.values()):
        reason = (
            f"it needs settings with {settings.decomposition_opportunities} opportunities or more "
            "that cross two of model, benchmark and instruction"
        )
        return [common | {"component": name, "reason": reason} for name in COMPONENTS], []
    cells = _Term.of([(row["model"], row["benchmark"]) for row in rows])
    if {"model", "benchmark"} <= terms.keys() and len(cells.names) < len(rows):
        terms["model_by_benchmark"] = cells

    rng = np.random.default_rng(settings.seed)
    data = _Binomial(rows, counts, rng) if settings.decomposition == "binomial" else _Normal(rows)
    sizes, effects = _sample(terms, data, len(rows), settings.sweeps, rng)
    total = sum(sizes.values())
    unvaried = {"reason": "these settings do not vary it apart from the other components"}
    shares = [
        common
        | {"component": name}
        | (Estimate.of(sizes[name] / total).columns("share") if name in sizes else unvaried)
        for name in COMPONENTS
    ]
    levels = [
        {"component": name, "level": level} | Estimate.of(draws[:, i]).columns("effect_logit")
        for name, draws in effects.items()
        for i, level in enumerate(terms[name].names)
    ]
    return shares, levels


class _Normal:
    def __init__(self, rows: Rows) -> None:
        c, low, high = (
            logit(np.clip([row[n] for row in rows], 0.01, 0.99)) for n in ("c", "c_low", "c_high")
        )
        self.observed = c, np.maximum((high - low) / 3.92, 0.05) ** 2

    def observe(self, _: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.observed


class _Binomial:
    """Given Pólya-Gamma weights, each task's count is a normal observation of its logit."""

    def __init__(
        self, rows: Rows, counts: Sequence[Mapping[tuple[int, int], int]], rng: np.random.Generator
    ) -> None:
        patterns = [
            (s, k, n, tasks) for s, by in enumerate(counts) for (k, n), tasks in sorted(by.items()) if n
        ]
        table = np.array(patterns)
        self.setting, withheld, self.trials = np.repeat(table[:, :3], table[:, 3], axis=0).T
        self.excess = withheld - self.trials / 2
        self.benchmark = _Term.of([row["benchmark"] for row in rows]).level[self.setting]
        self.variances = np.ones(self.benchmark.max() + 1)
        self.weights, self.rng = self.trials / 4, rng

    def observe(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Redraw task effects and weights around the settings' `logits`, then integrate the effects out."""
        from polyagamma import random_polyagamma

        base, rng = logits[self.setting], self.rng
        precision = self.weights + 1 / self.variances[self.benchmark]
        t = _normal(self.excess - self.weights * base, precision, rng)
        self.variances = _variance(np.bincount(self.benchmark, t**2), np.bincount(self.benchmark), rng)
        self.weights = random_polyagamma(self.trials.astype(float), base + t, random_state=rng)
        precision = 1 / (1 / self.weights + self.variances[self.benchmark])
        total = np.bincount(self.setting, precision)
        return np.bincount(self.setting, precision * self.excess / self.weights) / total, 1 / total


def _sample(
    terms: dict[str, _Term], data: _Normal | _Binomial, settings: int, sweeps: int, rng: np.random.Generator
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Draws of each component's size, and of the main effects, after a fifth of the sweeps to warm up."""
    grand = _Term([None], np.zeros(settings, int), np.zeros(1), np.inf)
    random = [term for name, term in terms.items() if name != "instruction"]
    nested = [(grand, term) for term in random]
    if cells := terms.get("model_by_benchmark"):
        nested += [(terms["model"], cells), (terms["benchmark"], cells)]
    if instruction := terms.get("instruction"):
        instruction.variance = INSTRUCTION_VARIANCE
    logits, setting_variance = np.zeros(settings), 1.0
    sizes: dict[str, list[float]] = {name: [] for name in (*terms, "setting")}
    effects: dict[str, list[np.ndarray]] = {name: [] for name, term in terms.items() if term is not cells}

    for sweep in range(sweeps):
        y, noise = data.observe(logits)
        weight = 1 / (noise + setting_variance)  # with e integrated out
        residual = y - sum(term.effects[term.level] for term in (grand, *terms.values()))
        for term in (grand, *terms.values()):
            residual += term.effects[term.level]
            precision = np.bincount(term.level, weight) + 1 / term.variance
            term.effects = _normal(np.bincount(term.level, weight * residual), precision, rng)
            if term is instruction:
                term.effects[0] = 0
            residual -= term.effects[term.level]
        for parent, child in nested:
            _trade(parent, child, rng)
        e = _normal(residual / noise, 1 / noise + 1 / setting_variance, rng)
        logits, setting_variance = y - residual + e, _variance(e @ e, settings, rng)
        for term in random:
            term.variance = _variance(term.effects @ term.effects, len(term.effects), rng)

        if sweep >= sweeps // 5:
            sizes["setting"].append(e.var())
            for name, term in terms.items():
                sizes[name].append(term.effects @ term.effects / len(term.effects))
            for name, draws in effects.items():
                draws.append(terms[name].effects)
    return {n: np.array(v) for n, v in sizes.items()}, {n: np.array(v) for n, v in effects.items()}


def _trade(parent: _Term, child: _Term, rng: np.random.Generator) -> None:
    """Move an amount from children to their parent. The data cannot see it, so plain updates mix slowly."""
    owner = np.empty(len(child.effects), int)
    owner[child.level] = parent.level
    pull = np.bincount(owner, child.effects) / child.variance - parent.effects / parent.variance
    amount = _normal(pull, np.bincount(owner) / child.variance + 1 / parent.variance, rng)
    parent.effects, child.effects = parent.effects + amount, child.effects - amount[owner]


def _normal(weighted_sum: np.ndarray, precision: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return (weighted_sum + np.sqrt(precision) * rng.standard_normal(len(precision))) / precision


def _variance(squares: Any, count: Any, rng: np.random.Generator) -> Any:
    """A draw from the posterior under an InverseGamma(1, 0.5) prior."""
    return (0.5 + squares / 2) / rng.standard_gamma(1 + count / 2)
