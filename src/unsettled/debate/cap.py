"""A spending cap that holds: no attempt is sent unless the most that it could cost still fits."""

import asyncio
import math
from dataclasses import dataclass, field, replace
from typing import Any, cast

import pyarrow.compute as pc

from unsettled.debate.prices import Price, Tariff, price_of
from unsettled.debate.settings import PriceSettings
from unsettled.debate.tables import ASSUMED, STAGE, STARTS
from unsettled.engines.interface import Request, Usage
from unsettled.engines.ledger import CALLS, Attempt, Tag
from unsettled.engines.settings import ModelProfile
from unsettled.store.identity import digest
from unsettled.store.store import Store

TEMPLATE_TOKENS = 256  # the most that a chat template is taken to add


class CapReached(Exception):
    """The next attempt could pass the allowance, and nothing that is under way can change that."""


def usage_usd(tariff: Tariff, usage: Usage) -> float | None:
    if usage.input_tokens is None or usage.output_tokens is None:
        return None
    cache = usage.cached_tokens or 0, usage.cache_write_tokens or 0
    return float(tariff.cost_usd(usage.input_tokens, usage.output_tokens, *cache))


def most_usd(tariff: Tariff, request: Request) -> float:
    """A token is at least a byte, so this needs no tokenizer."""
    tokens = TEMPLATE_TOKENS + sum(len(m["content"].encode()) for m in cast(Any, request.prompt))
    return max(float(tariff.cost_usd(tokens, request.max_tokens, write=write)) for write in (0, tokens))


def spent_usd(store: Store, prices: PriceSettings, case_id: str | None = None) -> float:
    """What the cap counts: every debate call of the experiment, whatever the settings were."""
    cases = pc.scalar(True) if case_id is None else pc.field("case_id") == case_id
    calls = store.read_log(CALLS, ["study", "case_id", "model", "started_at", *vars(Usage())])
    rows = list(zip(*calls.filter(cases & (pc.field("study") == STAGE)).to_pydict().values(), strict=True))
    listed = {model: price_of(model, prices) for model in {row[2] for row in rows}}
    known = (usage_usd(replace(listed[m], moment=at).tariff, Usage(*usage)) for _, _, m, at, *usage in rows)
    return sum(filter(None, known)) + sum(store.read_log(ASSUMED).filter(cases)["usd"].to_pylist())


@dataclass(frozen=True)
class Share:
    """What each case of one wave may spend."""

    wave: str
    usd: float
    prices: PriceSettings

    def claim(self, store: Store, case_id: str) -> float:
        """A job that runs again after its actor was lost has already spent part of its share."""
        key = digest(self.wave, case_id)
        if math.isinf(self.usd):
            return self.usd
        if store.has(STARTS, key):
            return self.usd - spent_usd(store, self.prices, case_id)
        store.write(STARTS, key, STARTS.from_columns(case_id=[case_id]))
        return self.usd


@dataclass
class Allowance:
    """The meter of one case. An attempt that reports no usage is assumed to have cost its most."""

    price: Price
    limit_usd: float
    spent_usd: float = 0
    assumed_usd: float = 0  # the part of the spending that the ledger cannot show
    needed_usd: float = 0  # the smallest limit under which the case would have come this far
    _held: dict[Tag, float] = field(default_factory=dict)
    _settled: asyncio.Event = field(default_factory=asyncio.Event)

    async def before(self, request: Request, tag: Tag, model: ModelProfile) -> None:
        most = most_usd(self.price.tariff, request)
        while self._held and self.spent_usd + sum(self._held.values()) + most > self.limit_usd:
            self._settled.clear()
            await self._settled.wait()
        self.needed_usd = max(self.needed_usd, self.spent_usd + most)
        if self.spent_usd + most > self.limit_usd:
            raise CapReached
        self._held[tag] = most

    def after(self, attempt: Attempt) -> None:
        most, usd = self._held.pop(attempt.tag), usage_usd(self.price.tariff, attempt.usage)
        if usd is None:
            usd = 0 if attempt.outcome == "rate_limited" else most
            self.assumed_usd += usd
        self.spent_usd += usd
        self._settled.set()
