"""The bill of another study, from the calls and tokens that it expects to need."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from unsettled.debate.prices import Price
from unsettled.debate.settings import CostSettings

COUNTS = ("calls", "input_tokens", "cacheable_tokens", "output_tokens", "max_output_tokens")
SCHEMA = pa.schema(
    dict.fromkeys(("model", "work"), pa.string())
    | dict.fromkeys(COUNTS, pa.int64())
    | dict.fromkeys(("cost_usd", "cached_cost_usd", "max_cost_usd"), pa.float64())
)


@dataclass(frozen=True)
class Workload:
    """Sums over calls of one kind to one model, before retries."""

    model: str
    work: str
    calls: int
    input_tokens: int
    cacheable_tokens: int  # of the input
    output_tokens: int
    max_output_tokens: int


def bill(workloads: Sequence[Workload], prices: dict[str, Price], settings: CostSettings) -> pa.Table:
    """The mean call of each workload is priced: its sums would land in a long-context tier."""
    rows, attempts = [], 1 + settings.retry_rate
    for load in (load for load in workloads if load.calls):
        tariff, sent = prices[load.model].tariff, load.calls * attempts
        _, input, read, output, most = (getattr(load, name) / load.calls for name in COUNTS)
        read, write = (read, input - read) if input >= settings.cache_min_tokens else (0, 0)
        rows.append(
            vars(load)
            | {name: round(getattr(load, name) * attempts) for name in COUNTS}
            | {
                "cost_usd": sent * float(tariff.cost_usd(input, output)),
                "cached_cost_usd": sent * float(tariff.cost_usd(input, output, read, write)),
                "max_cost_usd": sent * float(tariff.cost_usd(input, most)),
            }
        )
    return pa.Table.from_pylist(rows, SCHEMA)
