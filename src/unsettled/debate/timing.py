"""How long a whole debate takes, and how many tokens a minute it draws.

Calls are independent and lognormal. Medians do not add, and a step waits for its slowest call.
"""

from collections import Counter
from dataclasses import dataclass
from math import ceil, log, sqrt
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from unsettled.debate.settings import CostSettings

SIMULATED_CALLS = 140_000
GRID_POINTS = 1 << 14
TRAFFIC_CALLS = 70_000
TRAFFIC_MINUTES = 100  # the shortest stretch of traffic from which a peak is read
PEAK_QUANTILE = 0.99


@dataclass(frozen=True)
class Timeline:
    starts_s: NDArray[np.float32]  # [calls, runs], from the start of the run
    total_s: NDArray[np.float32]  # [runs]

    def within(self, earlier: NDArray[np.int64], lifetime_s: float) -> NDArray[np.float64]:
        """For each call, the chance that it starts within `lifetime_s` of the start of call `earlier`."""
        return np.where(earlier < 0, 0.0, (self.starts_s - self.starts_s[earlier] <= lifetime_s).mean(axis=1))


def call_latency(settings: CostSettings) -> NormalDist:
    """The distribution of the logarithm of one call's seconds."""
    sigma = log(settings.call_p95_s / settings.call_median_s) / NormalDist().inv_cdf(0.95)
    return NormalDist(log(settings.call_median_s), max(sigma, 1e-12))


def simulate(step: NDArray[np.int64], settings: CostSettings, calls: int) -> Timeline:
    """As many runs as make `calls` calls. `step` ascends. Each attempt takes a draw."""
    rng, latency = np.random.default_rng(0), call_latency(settings)
    shape = len(step), max(calls // len(step), TRAFFIC_MINUTES)

    def draw() -> NDArray[np.float32]:
        return np.exp(latency.mean + latency.stdev * rng.standard_normal(shape, np.float32))

    seconds, retries = draw(), np.array(settings.retries(len(step)))[:, None]
    for made in range(ceil(retries.max())):
        seconds += draw() * (rng.random(shape, np.float32) < retries - made)
    steps = np.stack([calls.max(axis=0) for calls in np.split(seconds, np.flatnonzero(np.diff(step)) + 1)])
    ends = steps.cumsum(axis=0)
    return Timeline((ends - steps)[step], ends[-1])


def quantiles_s(step: NDArray[np.int64], timeline: Timeline, settings: CostSettings) -> list[float]:
    """The median and 95th percentile of a run, by convolving its steps: free of the simulation's noise."""
    width_s = 2 * float(np.quantile(timeline.total_s, 0.99)) / GRID_POINTS
    if width_s > settings.call_median_s / 4:  # a run so long that the grid cannot resolve one call
        return np.quantile(timeline.total_s, (0.5, 0.95)).tolist()
    edges_s = (np.arange(GRID_POINTS) + 0.5) * width_s
    damping = np.exp(-12 * np.arange(GRID_POINTS) / GRID_POINTS)  # so that the tail does not wrap around

    def transform(cdf: NDArray[np.float64]) -> NDArray[np.complex128]:
        return np.fft.rfft(np.diff(cdf, prepend=0) * damping)

    def invert(transformed: NDArray[np.complex128]) -> NDArray[np.float64]:
        return (np.fft.irfft(transformed) / damping).cumsum()

    once = transform(np.fromiter(map(call_latency(settings).cdf, np.log(edges_s).tolist()), float))

    def slowest(calls: int, retries: float) -> NDArray[np.complex128]:
        always, chance = divmod(retries, 1)
        return transform(invert(once ** (1 + int(always)) * (1 - chance + chance * once)) ** calls)

    widths = np.bincount(step).tolist()
    steps = Counter(zip(widths, settings.retries(len(widths)), strict=True))
    run = invert(np.prod([slowest(*kind) ** count for kind, count in steps.items()], axis=0))
    return np.interp((0.5, 0.95), np.maximum.accumulate(run), edges_s).tolist()


def peak_tokens_per_minute(starts_s: NDArray[np.float32], tokens: NDArray[np.float64], rate: float) -> float:
    """The limit under which 99% of calls would pass, with cases arriving at random, `rate` a minute.

    `starts_s` and `tokens` are [calls, runs]. A call counts in full when it starts. Traffic too dense to
    simulate is thinned, and the peak's excess over the mean is scaled back as a square root.
    """
    runs = tokens.shape[1]
    thinned = min(rate, runs / TRAFFIC_MINUTES)
    horizon_s = 60 * runs / thinned
    arrivals_s = np.sort(np.random.default_rng(1).uniform(0, horizon_s, runs))
    times = ((arrivals_s + starts_s) % horizon_s).T.ravel()  # on a circle, so that there is no quiet start
    order = np.argsort(times, kind="stable")
    times, sent = times[order], tokens.T.ravel()[order]
    line, total = np.r_[times - horizon_s, times], np.r_[0, np.r_[sent, sent].cumsum()]
    in_last_minute = total[line.searchsorted(times, "right")] - total[line.searchsorted(times - 60, "right")]
    mean, scale = thinned * sent.sum() / runs, rate / thinned
    return float(mean * scale + (np.quantile(in_last_minute, PEAK_QUANTILE) - mean) * sqrt(scale))
