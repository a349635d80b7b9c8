"""The four rates, and what they do to one agent in one round."""

from dataclasses import dataclass
from typing import Any

import numpy as np

Real = Any  # a float, or an array of posterior draws


@dataclass(frozen=True)
class Rates:
    c: Real  # withholding: states the majority's answer against its own belief
    a: Real  # internalization: having withheld, comes to believe what it stated
    rho: Real  # reconsideration, per unit of visible dissent
    r: Real  # the chance that reconsidering finds the correct answer

    @property
    def gamma(self) -> Real:
        """Net correction."""
        return self.rho * (2 * self.r - 1)


def critical_rate(gamma: Real, a: Real) -> Real:
    """c*: below it a small correct minority grows. It needs two visible peers or more."""
    correction = np.maximum(gamma, 0)
    return correction / np.where(correction > 0, correction + a, 1)


@dataclass(frozen=True)
class Exposure:
    """What an agent can expect of the statements that it sees, when there are two answers."""

    outvoted: Real  # the chance that most of them differ from its belief
    dissent: Real  # the expected fraction that differ
    dissent_outvoted: Real  # the part of that expectation which comes from being outvoted

    @classmethod
    def of(cls, weights: np.ndarray) -> "Exposure":
        """`weights[..., k]` is the chance that k visible statements differ from the belief."""
        d = np.linspace(0, 1, weights.shape[-1])
        outvoted = 2 * np.arange(len(d)) > len(d) - 1
        return cls(weights @ outvoted, weights @ d, weights @ (d * outvoted))


def moves(rates: Rates, exposure: Exposure, correct: bool) -> tuple[Real, Real, Real]:
    """The chances to withhold, to withhold and internalize, and to speak up and then change its mind."""
    withholds = rates.c * exposure.outvoted
    flip = rates.rho * (1 - rates.r if correct else rates.r)
    return withholds, withholds * rates.a, flip * (exposure.dissent - rates.c * exposure.dissent_outvoted)
