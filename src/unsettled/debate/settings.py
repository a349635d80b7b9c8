"""The sections `debate`, `price` and `cost`. Their YAML says what each key means."""

import dataclasses
import datetime
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from unsettled.settings import section

# Far above real use. Anything larger is a slip, such as characters given for tokens.
MAX_TOKENS = 100_000_000
MAX_TURNS = 10_000
MAX_SECONDS = 1_000_000
MAX_RETRIES = 10

MINUTES_PER_MONTH = 30 * 24 * 60

Order = Literal["sequential", "simultaneous"]
Tokens = Annotated[float, Field(ge=0, le=MAX_TOKENS)]  # a mean need not be whole
PrefixTokens = Annotated[float, Field(ge=1, le=MAX_TOKENS)]
TokenLimit = Annotated[int, Field(ge=1, le=MAX_TOKENS)]
PerMillion = Annotated[float, Field(ge=0, le=100_000)]
Factor = Annotated[float, Field(ge=0, le=100)]
Seconds = Annotated[float, Field(ge=0.001, le=MAX_SECONDS)]
Cases = Annotated[float, Field(ge=1e-6, le=1e12)]
Retries = Annotated[float, Field(ge=0, le=MAX_RETRIES)]
Chance = Annotated[float, Field(gt=0, lt=1)]


@section
class Sizes:
    debaters: PositiveInt
    rounds: PositiveInt
    prefix_tokens: PrefixTokens
    turn_tokens: Tokens
    judge_output_tokens: Tokens
    single_output_tokens: Tokens
    judge_prefix_tokens: Tokens

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        if self.debaters * self.rounds > MAX_TURNS:
            raise ValueError(f"debaters times rounds is more than {MAX_TURNS:,} turns. Lower one of them.")
        return self


@section
class DebateSettings(Sizes):
    model: str | None
    cases: str | None
    limit: PositiveInt | None
    orders: Annotated[tuple[Order, ...], Field(min_length=1)]
    judge_sees_document: bool
    shared_prefix: bool
    max_turn_tokens: TokenLimit
    max_answer_tokens: TokenLimit
    max_votes: Annotated[int, Field(ge=0, le=MAX_TURNS)]
    temperature: Annotated[float, Field(ge=0, le=2)]
    seed: NonNegativeInt
    cap_usd: NonNegativeFloat | None


@section
class OwnPrice:
    input: PerMillion
    output: PerMillion
    cache_read: PerMillion | None = None
    cache_write: PerMillion | None = None


@section
class PriceSettings:
    input: PerMillion | None
    output: PerMillion | None
    cache_read: PerMillion | None
    cache_write: PerMillion | None
    cache_read_factor: Factor
    cache_write_factor: Factor
    model: str | None
    provider: str | None
    date: datetime.date | None
    models: dict[str, OwnPrice | str]

    @property
    def own(self) -> OwnPrice | None:
        if self.input is None or self.output is None:
            return None
        return OwnPrice(self.input, self.output, self.cache_read, self.cache_write)

    @model_validator(mode="after")
    def _whole(self) -> Self:
        given = [f.name for f in dataclasses.fields(OwnPrice) if getattr(self, f.name) is not None]
        if given and not self.own:
            raise ValueError(f"price.{given[0]} is set, so give both price.input and price.output")
        return self


@section
class CostSettings:
    of: Literal["debate", "discussion", "collection"]
    lengths: str | Annotated[tuple[PrefixTokens, ...], Field(min_length=1)] | None
    cases_per_month: Cases
    cases_per_minute: Cases | None
    retry_rate: Retries
    judge_retry_rate: Retries | None
    abandon_rate: Annotated[float, Field(ge=0, lt=1)]
    cache_lifetime_s: Annotated[float, Field(ge=0, le=MAX_SECONDS)]
    cache_min_tokens: Tokens
    instruction_tokens: Tokens
    problem_tokens: TokenLimit
    trajectory_tokens: TokenLimit | None
    call_median_s: Seconds
    call_p95_s: Seconds
    latency_budget_s: PositiveFloat | None
    input_includes_cached: bool | None
    unbilled_outcomes: tuple[str, ...]
    gain_pp: Annotated[float, Field(ge=0.001, lt=100)]
    confidence: Chance
    power: Annotated[float, Field(ge=0.5, lt=1)]

    @property
    def rate(self) -> float:
        """Cases a minute, while traffic flows."""
        return self.cases_per_minute or self.cases_per_month / MINUTES_PER_MONTH

    def retries(self, calls: int) -> list[float]:
        """Extra attempts for each call of a debate. The last is the judge's."""
        judge = self.retry_rate if self.judge_retry_rate is None else self.judge_retry_rate
        return [self.retry_rate] * (calls - 1) + [judge]

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.call_p95_s < self.call_median_s:
            raise ValueError(f"call_p95_s is {self.call_p95_s:g}, below call_median_s. Give both.")
        return self
