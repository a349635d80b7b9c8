"""What a debate will cost, variant by variant, before anything runs."""

from dataclasses import asdict, dataclass
from math import exp, log
from typing import Any, get_args

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unsettled.debate import timing
from unsettled.debate.prices import Tariff
from unsettled.debate.settings import CostSettings, Order, Sizes
from unsettled.debate.terms import VARIANTS, Calls, Variant, cached_by, lay_out, prefixes

SHORT_CACHE_S = 300  # a longer lifetime pays the hour-long write rate, where a provider has one
CELLS_AT_ONCE = 1 << 18

Array = NDArray[np.float64]


def plan(sizes: Sizes, lengths: Array, tariff: Tariff, settings: CostSettings) -> pa.Table:
    """One row per variant. Figures are per finished case: means over `lengths`, retries and restarts."""
    rows = []
    for order in get_args(Order):
        calls = lay_out(sizes, order)
        timeline = timing.simulate(calls.step, settings, timing.SIMULATED_CALLS)
        median_s, p95_s = timing.quantiles_s(calls.step, timeline, settings)
        peaks = {sees: _peak(sizes, sees, calls, lengths, timeline, settings) for sees in (True, False)}
        rows += [
            bill(sizes, lengths, tariff, settings, variant, timeline)
            | {"latency_median_s": round(median_s, 2), "latency_p95_s": round(p95_s, 2)}
            | {"peak_tokens_per_minute": peaks[variant.judge_sees_document]}
            for variant in VARIANTS
            if variant.order == order
        ]
    return pa.Table.from_pylist(rows)


def bill(
    sizes: Sizes,
    lengths: Array,
    tariff: Tariff,
    settings: CostSettings,
    variant: Variant,
    timeline: timing.Timeline,
) -> dict[str, Any]:
    """The tokens and dollars of a row of `plan`. The timeline gives the chance that the cache expires."""
    calls = lay_out(sizes, variant.order)
    distinct, case = np.unique(lengths, return_inverse=True)
    sent = _sent(calls, settings)
    pricer = _Bill(sizes, variant, calls, tariff, settings, _warmth(calls, variant, timeline, settings))
    chunks = np.array_split(distinct, len(distinct) * len(sent) // CELLS_AT_ONCE + 1)
    prefix, billed, cost_usd = np.hstack([pricer.per_case(chunk) for chunk in chunks])[:, case]
    transcript, judge = sent[:-1] @ calls.transcript[:-1], sent[-1] * calls.transcript[-1]
    counts = {
        "calls": round(float(sent.sum()), 6),
        "prefix_tokens": round(prefix.mean()),
        "transcript_tokens": round(float(transcript)),
        "judge_tokens": round(judge),
        "input_tokens": round(prefix.mean() + transcript + judge),
        "billed_prefix_tokens": round(billed.mean()),
        "billed_input_tokens": round(billed.mean() + transcript + judge),
        "output_tokens": round(float(sent @ calls.output)),
    }
    single_usd = tariff.cost_usd(distinct, sizes.single_output_tokens)[case]
    return {"variant": variant.name} | asdict(variant) | counts | _money(cost_usd, single_usd, settings)


def tidy(value: float) -> float:
    """Without the last digits of a sum, which depend on the order of its terms."""
    return float(f"{value:.12g}")


def _money(cost_usd: Array, single_usd: Array, settings: CostSettings) -> dict[str, Any]:
    free = not single_usd.all()
    median, p95 = (0, 0) if free else np.quantile(cost_usd / single_usd, (0.5, 0.95))
    return {
        "cost_usd": tidy(cost_usd.mean()),
        "cost_p95_usd": tidy(np.quantile(cost_usd, 0.95)),
        "monthly_usd": tidy(cost_usd.mean() * settings.cases_per_month),
        "single_usd": tidy(single_usd.mean()),
        "single_monthly_usd": tidy(single_usd.mean() * settings.cases_per_month),
        "multiplier": None if free else tidy(cost_usd.mean() / single_usd.mean()),
        "multiplier_median": None if free else tidy(median),
        "multiplier_p95": None if free else tidy(p95),
    }


def _runs(calls: Calls, settings: CostSettings) -> Array:
    """Runs that make each call, per finished case. An abandoned run ends at any step with equal chance."""
    restarts = settings.abandon_rate / (1 - settings.abandon_rate)
    return 1 + restarts * (1 - calls.step / (calls.step[-1] + 1))


def _sent(calls: Calls, settings: CostSettings) -> Array:
    """Attempts at each call, per finished case."""
    return _runs(calls, settings) * np.add(1, settings.retries(len(calls.step)))


@dataclass(frozen=True)
class _Warmth:
    """Chances that a prefix is still in the cache."""

    call: Array  # [calls]: from an earlier step of the same run
    retry: float  # from the attempt that failed
    instructions: float  # the part that all cases share, from another case


def _warmth(
    calls: Calls, variant: Variant, timeline: timing.Timeline, settings: CostSettings
) -> _Warmth | None:
    if variant.cache == "none":
        return None
    lifetime_s = settings.cache_lifetime_s
    return _Warmth(
        call=timeline.within(cached_by(calls, variant), lifetime_s),
        retry=timing.call_latency(settings).cdf(log(lifetime_s)) if lifetime_s else 0,
        instructions=1 - exp(-settings.rate * lifetime_s / 60),
    )


@dataclass(frozen=True)
class _Bill:
    sizes: Sizes
    variant: Variant
    calls: Calls
    tariff: Tariff
    settings: CostSettings
    warmth: _Warmth | None

    def per_case(self, lengths: Array) -> Array:
        """[3, lengths]: prefix tokens sent, the uncached tokens that would cost the same, and dollars."""
        prefix = prefixes(lengths, self.sizes, self.variant.judge_sees_document)
        retries = np.array(self.settings.retries(len(self.calls.step)))
        read = write = np.zeros(())
        if warmth := self.warmth:
            cacheable = np.where(prefix >= self.settings.cache_min_tokens, prefix, 0)
            common = np.minimum(cacheable, self.settings.instruction_tokens)
            hit = (warmth.call + retries * warmth.retry) / (1 + retries)
            read = hit * cacheable + (1 - hit) * warmth.instructions * common
            write = cacheable - read
        # Within a call's tier the price is linear, so expected token counts give the expected cost.
        input, sent = prefix + self.calls.transcript, _sent(self.calls, self.settings)
        write_1h = write * (self.settings.cache_lifetime_s > SHORT_CACHE_S)
        cost_usd = self.tariff.cost_usd(input, self.calls.output, read, write, write_1h)
        base = self.tariff.tiers[0]
        write_rate = base.cache_write_1h if np.any(write_1h) else base.cache_write
        discount = (
            (read * base.cache_read + write * write_rate) / base.input - read - write if base.input else 0
        )
        return np.stack([prefix @ sent, (prefix + discount) @ sent, cost_usd @ sent])


def _peak(
    sizes: Sizes, sees: bool, calls: Calls, lengths: Array, timeline: timing.Timeline, settings: CostSettings
) -> int:
    sent = _sent(calls, settings)
    starts_s = timeline.starts_s[:, : max(timing.TRAFFIC_CALLS // len(sent), timing.TRAFFIC_MINUTES)]
    runs = starts_s.shape[1]
    spread = np.quantile(lengths, (np.arange(runs) + 0.5) / runs, method="inverted_cdf")
    prefix = prefixes(spread[np.random.default_rng(2).permutation(runs)], sizes, sees)
    tokens = (prefix + calls.transcript + calls.output) * sent
    return round(timing.peak_tokens_per_minute(starts_s, tokens.T, settings.rate))
