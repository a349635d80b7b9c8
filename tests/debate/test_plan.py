"""The planner against worked values: a long contract and a short ticket, at $3 and $15 per million tokens."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

import unsettled
from unsettled.debate import timing
from unsettled.errors import InputError

EXAMPLES = Path(__file__).parents[2] / "examples"
TICKET = {"prefix_tokens": 400, "turn_tokens": 700}
SHARED = "sequential, one cached prefix"


@pytest.fixture(scope="module")
def plan(configured):
    def variants(price=None, **sections):
        rows = unsettled.cost_plan(configured(price=price or {"input": 3, "output": 15}, **sections))
        return {row["variant"]: row for row in rows.to_pylist()}

    return variants


@pytest.mark.parametrize(
    ("variant", "changes", "prefix", "billed", "usd", "multiplier"),
    [
        ("sequential", {}, 191_800, 217_000, 0.76425, 8.665),
        ("sequential, cached per role", {}, 113_710, 138_910, 0.52998, 6.009),
        (SHARED, {}, 50_690, 75_890, 0.34092, 3.865),
        (SHARED, {"cost": {"cache_lifetime_s": 0}}, 239_750, 264_950, 0.90810, 10.296),
        ("simultaneous", {}, 191_800, 213_400, 0.75345, 8.543),
        ("sequential, judge without document", {}, 165_500, 190_700, 0.68535, 7.770),
        ("sequential", {"debate": {"rounds": 6}}, 356_200, 449_800, 1.57065, 17.808),
        ("sequential", {"debate": TICKET}, 2_800, 17_500, 0.12075, 16.771),
        ("sequential", {"debate": TICKET | {"rounds": 6}}, 5_200, 59_800, 0.31065, 43.146),
        ("sequential", {"debate": TICKET | {"single_output_tokens": 200}}, 2_800, 17_500, 0.12075, 28.75),
    ],
)
def test_worked_values(plan, variant, changes, prefix, billed, usd, multiplier):
    row = plan(**changes)[variant]
    assert (row["billed_prefix_tokens"], row["billed_input_tokens"]) == (prefix, billed)
    assert row["cost_usd"] == approx(usd, abs=1e-9)
    assert row["multiplier"] == approx(multiplier, abs=5e-4)


def test_the_command_puts_the_plain_debate_first(cli):
    first = cli("cost", "plan", "price.input=3", "price.output=15", "--format", "json").json()[0]
    assert (first["variant"], first["calls"], first["output_tokens"]) == ("sequential", 7, 7_550)
    terms = [first[f"{term}_tokens"] for term in ("prefix", "transcript", "judge", "input")]
    assert terms == [191_800, 18_000, 7_200, 217_000]
    assert (first["single_monthly_usd"], first["monthly_usd"]) == (264.6, 2292.75)


@pytest.mark.parametrize(("n", "rounds"), [(1, 1), (3, 4), (5, 2)])
def test_any_team_follows_the_closed_forms(plan, n, rounds):
    rows, turns = plan(debate={"debaters": n, "rounds": rounds}), n * rounds
    assert rows["sequential"]["transcript_tokens"] == 1200 * turns * (turns - 1) / 2
    assert rows["simultaneous"]["transcript_tokens"] == 1200 * n**2 * rounds * (rounds - 1) / 2
    for name, prefixes in (("sequential, cached per role", n + 1), (SHARED, 1)):
        assert rows[name]["billed_prefix_tokens"] == round(27_400 * (1.15 * prefixes + 0.1 * (turns + 1)))
    writes = n  # the first round's calls start together, so each of them writes
    billed = rows["simultaneous, one cached prefix"]["billed_prefix_tokens"]
    assert billed == round(27_400 * (1.15 * writes + 0.1 * (turns + 1)))


def test_savings_and_surcharges_follow_from_the_tokens(plan):
    rows = plan()
    plain, blind = rows["sequential"], rows["sequential, judge without document"]
    assert 1 - blind["cost_usd"] / plain["cost_usd"] == approx(0.103, abs=5e-4)
    assert 1 - blind["input_tokens"] / plain["input_tokens"] == approx(0.121, abs=5e-4)
    assert round(plan(cost={"retry_rate": 0.04})["sequential"]["monthly_usd"] - plain["monthly_usd"]) == 92
    dearest = plan(cost={"judge_retry_rate": 1})["sequential"]
    assert dearest["cost_usd"] - plain["cost_usd"] == approx(34_600 * 3e-6 + 350 * 15e-6)
    abandoning = plan(cost={"abandon_rate": 0.5})["sequential"]
    assert abandoning["calls"] == approx(7 + 4)  # one lost run a case, which ends after four calls on average


def test_long_documents_lower_the_multiplier_toward_the_number_of_calls(plan):
    multipliers = [
        plan(debate={"prefix_tokens": b})["sequential"]["multiplier"] for b in (27_400, 61_650, 1e8)
    ]
    assert multipliers == approx([8.665, 7.77, 7], abs=5e-3)


def test_a_file_of_lengths_gives_the_mean_of_its_cases(plan):
    row = plan(cost={"lengths": str(EXAMPLES / "lengths.csv")})["sequential"]
    lengths = np.array([4200, 1900, 18500, 12300, 27400, 9800, 41000, 88000])
    costs, singles = (7 * lengths + 25_200) * 3e-6 + 7550 * 15e-6, lengths * 3e-6 + 400 * 15e-6
    assert row["cost_usd"] == approx(costs.mean())
    assert [row["multiplier_median"], row["multiplier_p95"]] == approx(
        np.quantile(costs / singles, (0.5, 0.95))
    )


@pytest.mark.parametrize(("row", "cause"), [("Total,5000", "totals"), ("loan,4.200", "multiple of 1")])
def test_a_length_that_would_mislead_is_refused(plan, tmp_path, row, cause):
    (path := tmp_path / "lengths.csv").write_text(f"Document,Tokens\nlease,5e3\n{row}\n")
    with pytest.raises(InputError, match=f"line 3: .*{cause}"):
        plan(cost={"lengths": str(path)})


def test_each_call_is_priced_by_itself(plan):
    listed = {"model": "claude-sonnet-4-5", "date": "2026-01-01"}
    assert plan(listed)["sequential"]["cost_usd"] == approx(0.76425)  # the summed tokens would give $1.47
    # Only the judge passes 200,000 tokens.
    row = plan(listed, debate={"prefix_tokens": 193_500})["sequential"]
    assert row["cost_usd"] == approx(
        (6 * 193_500 + 18_000) * 3e-6 + 7200 * 15e-6 + 200_700 * 6e-6 + 350 * 22.5e-6
    )


def test_the_cache_expires_and_traffic_keeps_shared_instructions_warm(plan):
    expiring = plan(cost={"cache_lifetime_s": 3.2})[SHARED]  # the median call: half of the six repeats miss
    assert expiring["billed_prefix_tokens"] == approx(27_400 * (1.25 * 4 + 0.1 * 3), rel=0.01)
    busy = plan(cost={"instruction_tokens": 1000, "cases_per_minute": 100})[SHARED]
    assert busy["billed_prefix_tokens"] == 50_690 - 1150
    assert plan(cost={"cache_min_tokens": 30_000})[SHARED]["cost_usd"] == approx(0.76425)


def test_latency(plan, configured):
    rows, cost = plan(), configured().cost
    for name, expected in {"sequential": (24.7, 34.0), "simultaneous": (16.8, 24.3)}.items():
        assert (rows[name]["latency_median_s"], rows[name]["latency_p95_s"]) == approx(expected, abs=0.05)
    pair = np.array([0, 0])
    assert timing.quantiles_s(pair, timing.simulate(pair, cost, 1000), cost) == approx(
        [4.17, 8.25], abs=0.006
    )


@pytest.mark.parametrize(
    "changes", [{"retry_rate": 0.3, "judge_retry_rate": 2.5}, {"call_p95_s": 3.2}, {"call_p95_s": 60}]
)
def test_convolved_latency_agrees_with_simulated_runs(configured, changes):
    cost, step = configured(cost=changes).cost, np.arange(13) // 3
    timeline = timing.simulate(step, cost, 1_000_000)
    simulated = np.quantile(timeline.total_s, (0.5, 0.95))
    assert timing.quantiles_s(step, timeline, cost) == approx(simulated, rel=0.02)


def test_a_very_long_run_takes_its_calls_mean_times_their_number(configured):
    cost, step = configured(cost={"retry_rate": 2}).cost, np.arange(10_000)
    median_s, _ = timing.quantiles_s(step, timing.simulate(step, cost, 1), cost)
    assert median_s == approx(30_000 * 3.2 * np.exp(0.4845**2 / 2), rel=0.01)


def test_peak_traffic_nears_the_mean_when_dense_and_one_case_when_sparse(plan):
    case = 217_000 + 7_550
    assert plan(cost={"cases_per_minute": 1e-4})["sequential"]["peak_tokens_per_minute"] == case
    assert (
        1 < plan(cost={"cases_per_minute": 1e4})["sequential"]["peak_tokens_per_minute"] / (1e4 * case) < 1.04
    )


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("price.model=no-such-model", "price.input"),
        ("price.input=3", "price.output"),
        ("debate.turn_tokens=-1", "debate.turn_tokens"),
        ("debate.prefix_tokens=1e15", "debate.prefix_tokens"),
        ("debate.rounds=1000000", "turns"),
        ("cost.lengths=missing.csv", "missing.csv"),
    ],
)
def test_bad_input_names_its_cause(cli, override, cause):
    finished = cli("cost", "plan", override)
    assert (finished.code, finished.out) == (2, "")
    assert cause in finished.err


@pytest.mark.parametrize("study", ["discussion", "collection"])
def test_other_studies_are_priced_call_by_call(cli, study):
    rows = cli("cost", "plan", f"cost.of={study}", "price.model=claude-sonnet-4-5", "--format", "json").json()
    assert len(rows) > 1
    for row in rows:
        assert row["calls"] < row["output_tokens"] <= row["max_output_tokens"]
        assert row["cost_usd"] == approx(row["input_tokens"] * 3e-6 + row["output_tokens"] * 15e-6)
        read, written = row["cacheable_tokens"], row["input_tokens"] - row["cacheable_tokens"]
        assert row["cached_cost_usd"] == approx(row["cost_usd"] - read * 2.7e-6 + written * 0.75e-6)


def test_planning_loads_neither_ray_nor_a_model_and_opens_no_connection(tmp_path):
    script = f"""
import sys
from unsettled.cli.main import main
network = []
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and network.append(event))
for study in ("debate", "discussion", "collection"):
    assert main(["cost", "plan", f"cost.of={{study}}", "storage.root={tmp_path}"]) == 0
assert "genai_prices" in sys.modules and not network
assert not {{"ray", "torch", "transformers", "vllm"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)
