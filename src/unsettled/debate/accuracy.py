"""Two protocols on the same cases. A win is a case that only the first gets right; a loss, the reverse."""

from math import ceil, sqrt
from statistics import NormalDist


def paired_interval(wins: float, losses: float, cases: int, confidence: float) -> tuple[float, float]:
    """Tango's score interval for the gain in accuracy. It has width even when the protocols never differ."""
    z = NormalDist().inv_cdf((1 + confidence) / 2)

    def rejects(gain: float) -> bool:
        b = (2 * cases - wins + losses) * gain - wins - losses
        loss_rate = (sqrt(max(b * b + 8 * cases * losses * gain * (1 - gain), 0)) - b) / (4 * cases)
        return (wins - losses - cases * gain) ** 2 > z * z * cases * (2 * loss_rate + gain * (1 - gain))

    def edge(outside: float) -> float:
        inside = (wins - losses) / cases
        for _ in range(50):
            middle = (inside + outside) / 2
            inside, outside = (inside, middle) if rejects(middle) else (middle, outside)
        return inside

    return edge(-1), edge(1)


def cases_needed(wins: float, losses: float, cases: int, gain: float, confidence: float, power: float) -> int:
    """Cases for a two-sided McNemar test to find a true `gain` with chance `power` (Connor's formula).

    The share of cases on which the protocols differ is the observed one with Laplace's correction, so that
    a small sample without a difference does not promise a small study. It cannot be less than the gain.
    """
    differ = max((wins + losses + 1) / (cases + 2), gain)
    z_level, z_power = NormalDist().inv_cdf((1 + confidence) / 2), NormalDist().inv_cdf(power)
    return ceil(((z_level * sqrt(differ) + z_power * sqrt(differ - gain**2)) / gain) ** 2)
