"""What one call costs, as arithmetic on arrays and as SQL.

A long-context tier applies to the whole of a call whose input passes its threshold, so calls are priced one
by one and then added. List prices are the ones bundled with genai-prices; nothing is fetched.
"""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unsettled.debate.settings import OwnPrice, PriceSettings
from unsettled.errors import InputError
from unsettled.store.database import literal

REMEDY = "Give price.input and price.output in dollars per million tokens, or a listed name as price.model."


@dataclass(frozen=True)
class Tier:
    """Dollars per million tokens, for a call that reads more than `above` tokens."""

    above: int
    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float


@dataclass(frozen=True)
class Tariff:
    tiers: tuple[Tier, ...]  # ascending, the first one from zero
    request_usd: float = 0.0

    def cost_usd(
        self,
        input: ArrayLike,
        output: ArrayLike,
        read: ArrayLike = 0,
        write: ArrayLike = 0,
        write_1h: ArrayLike = 0,
    ) -> NDArray[np.float64]:
        """`input` includes the cache reads and writes; `write` includes the hour-long writes."""
        input, output, read, write, write_1h = map(np.asarray, (input, output, read, write, write_1h))
        micro_usd = np.zeros(())
        for tier in self.tiers:
            within = (
                (input - read - write) * tier.input
                + read * tier.cache_read
                + (write - write_1h) * tier.cache_write
                + write_1h * tier.cache_write_1h
                + output * tier.output
            )
            micro_usd = np.where(input > tier.above, within, micro_usd) if tier.above else within
        return micro_usd / 1e6 + self.request_usd

    def sql(self, input: str, output: str, read: str, write: str, write_1h: str) -> str:
        """`cost_usd` over SQL expressions."""
        cost = ""
        for tier in self.tiers:
            terms = [
                (input, tier.input),
                (read, tier.cache_read - tier.input),
                (write, tier.cache_write - tier.input),
                (write_1h, tier.cache_write_1h - tier.cache_write),
                (output, tier.output),
            ]
            within = " + ".join(f"{tokens} * {rate / 1e6:.17e}" for tokens, rate in terms if tokens != "0")
            cost = f"if({input} > {tier.above}, {within}, {cost})" if tier.above else within
        return f"({cost} + {self.request_usd:.17e})" if self.request_usd else f"({cost})"


@dataclass(frozen=True)
class Price:
    """A model's tariffs. The last one whose constraint holds applies, or else the first."""

    source: str
    periods: tuple[tuple[Any, Tariff], ...]  # with genai-prices' date or time-of-day constraint, or None
    moment: datetime  # for calls that do not say when they were made

    @property
    def tariff(self) -> Tariff:
        active = [tariff for when, tariff in self.periods if when is None or when.active(self.moment)]
        return active[-1] if active else self.periods[0][1]

    def __str__(self) -> str:
        base, *higher = self.tariff.tiers
        tiers = f", more above {higher[0].above:,} input tokens a call" if higher else ""
        return (
            f"{self.source}: ${base.input:g} input, ${base.output:g} output, ${base.cache_read:g} cache read "
            f"and ${base.cache_write:g} cache write per million tokens{tiers}"
        )

    def sql(self, started_s: str, *tokens: str) -> str:
        """The cost of a call made at `started_s`, in Unix time. `tokens` are as for `Tariff.sql`."""
        moment = f"coalesce({started_s}, {self.moment.timestamp()})"
        branches = [f"WHEN {_holds(w, moment)} THEN {t.sql(*tokens)}" for w, t in reversed(self.periods[1:])]
        first = self.periods[0][1].sql(*tokens)
        return f"CASE {' '.join(branches)} ELSE {first} END" if branches else first


# For debates on a model that nobody sells: every token counts 1, whether read, cached or written.
BY_TOKEN = Price("tokens", ((None, Tariff((Tier(0, *[1e6] * 5),))),), datetime.fromtimestamp(0, UTC))


def price_of(model: str | None, settings: PriceSettings) -> Price:
    """The user's price for every call, or else the user's for this model, or else its list price."""
    moment = datetime.combine(settings.date, time(12), UTC) if settings.date else datetime.now(UTC)
    chosen = settings.model or model
    named = settings.own or settings.models.get(chosen or "", chosen)
    if isinstance(named, OwnPrice):
        source = "your price" if settings.own else f"your price for {chosen}"
        return Price(source, ((None, _own(named, settings)),), moment)
    if not named:
        raise InputError(f"there is no price for calls that name no model. {REMEDY}")
    source, periods = _listed(named, settings.provider)
    return Price(source if model in (named, None) else f"{source}, standing in for {model}", periods, moment)


def price_or_tokens(model: str | None, settings: PriceSettings) -> Price:
    """`price_of`, or `BY_TOKEN` if no price is known and the user asked for none."""
    try:
        return price_of(model, settings)
    except InputError:
        if settings.model or settings.provider or model in settings.models:
            raise
        return BY_TOKEN


def cost_sql(prices: dict[str | None, Price], model: str, started_s: str, *tokens: str) -> str:
    """The cost of a call to any of the models in `prices`; null for another model."""
    tests = ("IS NULL" if name is None else f"= {literal(name)}" for name in prices)
    costs = (price.sql(started_s, *tokens) for price in prices.values())
    branches = [f"WHEN {model} {test} THEN {cost}" for test, cost in zip(tests, costs, strict=True)]
    return f"CASE {' '.join(branches)} END" if branches else "NULL::DOUBLE"


def _own(price: OwnPrice, settings: PriceSettings) -> Tariff:
    read = price.input * settings.cache_read_factor if price.cache_read is None else price.cache_read
    write = price.input * settings.cache_write_factor if price.cache_write is None else price.cache_write
    return Tariff((Tier(0, price.input, price.output, read, write, write),))


def _listed(name: str, provider_id: str | None) -> tuple[str, tuple[tuple[Any, Tariff], ...]]:
    from genai_prices.data_snapshot import get_snapshot

    try:  # as "litellm", genai-prices also understands names such as anthropic/claude-sonnet-4-5
        provider, model = get_snapshot().find_provider_model(name, None, provider_id or "litellm", None)
    except LookupError:
        at = f" at price.provider={provider_id}" if provider_id else ""
        raise InputError(f"no list price is known for the model {name!r}{at}. {REMEDY}") from None
    listed = model.prices
    periods = [(p.constraint, p.prices) for p in listed] if isinstance(listed, list) else [(None, listed)]
    if all(prices.input_mtok is None for _, prices in periods):
        raise InputError(f"the model {name!r} is listed without a price per token. {REMEDY}")
    return f"{provider.id}'s list price for {model.id}", tuple((w, _tariff(p)) for w, p in periods)


def _tariff(prices: Any) -> Tariff:
    def rate(price: Any, above: int, otherwise: float) -> float:
        if price is None:
            return otherwise
        passed = [tier.price for tier in getattr(price, "tiers", ()) if tier.start <= above]
        return float(passed[-1] if passed else getattr(price, "base", price))

    starts = {tier.start for price in vars(prices).values() for tier in getattr(price, "tiers", ())}
    tiers = []
    for above in sorted({0} | starts):
        input, output = rate(prices.input_mtok, above, 0), rate(prices.output_mtok, above, 0)
        read, write = rate(prices.cache_read_mtok, above, input), rate(prices.cache_write_mtok, above, input)
        tiers.append(Tier(above, input, output, read, write, rate(prices.cache_write_1h_mtok, above, write)))
    return Tariff(tuple(tiers), float(prices.requests_kcount or 0) / 1000)


def _holds(constraint: Any, unix_s: str) -> str:
    def seconds(day: date, clock: time) -> float:
        return datetime.combine(day, clock, clock.tzinfo or UTC).timestamp()

    if constraint is None:
        return "true"
    if hasattr(constraint, "start_date"):
        return f"{unix_s} >= {seconds(constraint.start_date, time())}"
    start, end = (seconds(date(1970, 1, 1), clock) for clock in (constraint.start_time, constraint.end_time))
    return f"({unix_s} - ({start})) % 86400 < {(end - start) % 86400}"
