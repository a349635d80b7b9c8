"""Our arithmetic, on arrays and in SQL, against genai-prices' own for every model that it lists."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest
from genai_prices import Usage
from genai_prices.data_snapshot import get_snapshot
from pytest import approx

from unsettled.debate.prices import BY_TOKEN, price_of, price_or_tokens
from unsettled.errors import InputError
from unsettled.store.database import scratch

MOMENTS = [datetime(2025, 1, 1, 3, tzinfo=UTC), datetime(2026, 12, 1, 18, tzinfo=UTC)]
# input, output, cache read, cache write, and the hour-long part of the write
CALLS = [(30_000, 900, 20_000, 5_000, 2_000), (200_000, 10, 0, 0, 0), (300_000, 700, 100_000, 50_000, 0)]
NAMES = ("input", "output", "cache_read", "cache_write", "cache_write_1h")


@pytest.fixture(scope="module")
def listed(configured):
    """Each listed model that has a price per token, with ours."""
    found = []
    for provider in get_snapshot().providers:
        settings = configured(price={"provider": provider.id}).price
        for model in provider.models:
            if provider.find_model(model.id.lower()) is model and model.get_prices(MOMENTS[0]).input_mtok:
                found.append((provider, model, price_of(model.id, settings)))
    assert len(found) > 500
    return found


def test_every_list_price(listed):
    for provider, model, price in listed:
        for moment in MOMENTS[: len(price.periods)]:
            for call in CALLS:
                usage = Usage(**{f"{name}_tokens": count for name, count in zip(NAMES, call, strict=True)})
                theirs = model.calc_price(usage, provider, genai_request_timestamp=moment).total_price
                assert replace(price, moment=moment).tariff.cost_usd(*call) == approx(float(theirs)), model.id


def test_sql_agrees_where_prices_change_with_size_or_time(listed):
    changing = {p.periods[-1][1]: p for *_, p in listed if len(p.periods) > 1 or len(p.tariff.tiers) > 1}
    points = [(moment, call) for moment in MOMENTS for call in CALLS]
    values = ", ".join(str((moment.timestamp(), *call)) for moment, call in points)
    costs = ", ".join(price.sql("started", *NAMES) for price in changing.values())
    with scratch() as database:
        rows = database.sql(
            f"SELECT {costs} FROM (VALUES {values}) calls(started, {', '.join(NAMES)})"
        ).fetchall()
    for row, (moment, call) in zip(rows, points, strict=True):
        assert row == approx(
            [float(replace(p, moment=moment).tariff.cost_usd(*call)) for p in changing.values()]
        )


def test_your_own_prices_come_first(configured):
    settings = configured(
        price={"models": {"gpt-4o": {"input": 2, "output": 4}, "mine": "openai/gpt-4o"}}
    ).price
    assert price_of("gpt-4o", settings).tariff.cost_usd(3e6, 1e6, 1e6, 1e6) == approx(2 + 0.2 + 2.5 + 4)
    assert "gpt-4o, standing in for mine" in price_of("mine", settings).source


def test_tokens_stand_in_only_where_no_price_was_asked_for(configured):
    assert price_or_tokens("nobody/sells-this", configured().price) is BY_TOKEN
    with pytest.raises(InputError, match="a-slip"):
        price_or_tokens("nobody/sells-this", configured(price={"model": "a-slip"}).price)
