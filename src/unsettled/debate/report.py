"""What each protocol cost and gained. docs/debate-report.md describes each column.

    measured = measure_store(database, Pricing(debate, price, cost))
    summary(measured), multipliers(measured), plan_against_actual(summary(measured))

For a model without a price, multipliers count tokens and every column of dollars is null.
"""

import re
from dataclasses import replace
from typing import Any

import pyarrow as pa

from unsettled.debate.accuracy import cases_needed, paired_interval
from unsettled.debate.lengths import read_lengths
from unsettled.debate.measure import Measured
from unsettled.debate.notes import noted
from unsettled.debate.plan import bill, tidy
from unsettled.debate.prices import REMEDY
from unsettled.debate.settings import MAX_RETRIES, MAX_TOKENS, MAX_TURNS, CostSettings, Order, Sizes
from unsettled.debate.terms import Variant, lay_out, variant_of
from unsettled.debate.timing import simulate
from unsettled.store.database import query

BASELINES = ("single", "vote")
COMPARED = ("calls", "input_tokens", "output_tokens", "cost_usd", "multiplier")
SIZES = ("debaters", "rounds", "prefix_tokens", "turn_tokens", "judge_output_tokens", "single_output_tokens")
SIMULATED_CALLS = 7_000  # a plan's cost needs only the chance that the cache expires

TEXT, LONG, REAL, FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()
SCHEMA = pa.schema(
    {"protocol": TEXT, "cases": LONG, "runs": LONG, "simulated": FLAG, "baseline": TEXT, "unit": TEXT}
    | {"cost_usd": REAL}
    | {f"multiplier{kind}": REAL for kind in ("", "_median", "_mean", "_p95", "_all_in")}
    | dict.fromkeys(("calls", "input_tokens", "output_tokens", "extra_calls_per_run", "cache_hit_rate"), REAL)
    | {"spent_usd": REAL, "abandoned_runs": LONG, "abandoned_usd": REAL, "unknown_calls": LONG}
    | {"unknown_cases": LONG}
    | dict.fromkeys(("latency_median_s", "latency_p95_s", "over_budget_share", "accuracy"), REAL)
    | {"paired_cases": LONG}
    | {f"{gain}{edge}_pp": REAL for gain in ("gain", "gain_over_vote") for edge in ("", "_low", "_high")}
    | {"usd_per_extra_right": REAL, "cases_needed": LONG}
    | {f"{kind}_{name}": REAL for kind in ("planned", "predicted") for name in COMPARED}
    | {name: LONG if name in ("debaters", "rounds") else REAL for name in SIZES}
)

BY_RUN = """
SELECT protocol, count(*) AS runs, bool_or(simulated) AS simulated, sum(spent_usd) AS spent_usd,
    count_if(abandoned) AS abandoned_runs,
    if(bool_or(abandoned), sum(if(abandoned, spent_usd, NULL)), 0) AS abandoned_usd,
    sum(unknown_calls) AS unknown_calls, avg(if(paused, NULL, extra_calls)) AS extra_calls_per_run,
    sum(read_tokens) / nullif(sum(readable_tokens), 0) AS cache_hit_rate,
    quantile_cont(if(finished, latency_s, NULL), [0.5, 0.95]) AS latency_s,
    avg(if(finished, (latency_s > $1::DOUBLE)::INT, NULL)) AS over_budget_share,
    bool_or(latency_is_sum) AS latency_is_sum,
    avg(if(whole, billed_calls, NULL)) AS calls, avg(if(whole, judge_calls, NULL)) AS judge_attempts,
    avg(if(whole, input_tokens, NULL)) AS input_tokens, avg(if(whole, output_tokens, NULL)) AS output_tokens,
    avg(if(whole, turns, NULL)) AS turns, avg(if(whole, rounds, NULL)) AS mean_rounds,
    avg(if(whole, prefix_tokens, NULL)) AS prefix, avg(if(whole, turn_tokens, NULL)) AS transcript,
    avg(if(whole, judge_input_tokens, NULL)) AS judge_input,
    avg(if(whole, judge_output_tokens, NULL)) / nullif(judge_attempts, 0) AS verdict
FROM (SELECT *, finished AND unknown_calls = 0 AS whole FROM cost_runs) GROUP BY protocol
ORDER BY protocol <> 'single', protocol = 'vote', protocol
"""
# Without a single pass on any of a protocol's cases, each case's is estimated from its shortest prompt.
MULTIPLIERS = """
SELECT *, if(measured, measured_single_usd, estimated_single_usd) AS single_usd,
    cost_usd / nullif(single_usd, 0) AS multiplier
FROM cost_cases
JOIN (SELECT protocol, bool_or(has_single) AS measured FROM cost_cases GROUP BY ALL) USING (protocol)
"""
BY_CASE = f"""
SELECT protocol, count(*) AS cases, count_if(finished > 0 AND cost_usd IS NULL) AS unknown_cases,
    if(bool_or(measured), 'measured', 'estimated') AS baseline, avg(cost_usd) AS cost_usd,
    sum(cost_usd + 0 * multiplier) / sum(single_usd + 0 * multiplier) AS multiplier,
    sum(if(finished = 0 OR single_usd > 0, total_usd, NULL)) / sum(finished * single_usd + 0 * multiplier)
        AS multiplier_all_in,
    avg(multiplier) AS multiplier_mean, quantile_cont(multiplier, [0.5, 0.95]) AS multipliers,
    avg(score) AS accuracy, avg(extra_usd + 0 * (score - single_score)) AS extra_usd,
    count(score - single_score) AS single_cases, count(score - vote_score) AS vote_cases,
    sum(greatest(score - single_score, 0)) AS single_wins,
    sum(greatest(single_score - score, 0)) AS single_losses,
    sum(greatest(score - vote_score, 0)) AS vote_wins, sum(greatest(vote_score - score, 0)) AS vote_losses
FROM ({MULTIPLIERS}) GROUP BY protocol
"""


def summary(measured: Measured) -> pa.Table:
    """One row per protocol. The table's metadata holds `notes`: what a reader of its figures must know."""
    cost, database = measured.pricing.cost, measured.database
    by_case = {row["protocol"]: row for row in query(database, BY_CASE).to_pylist()}
    rows = query(database, BY_RUN, cost.latency_budget_s).to_pylist()
    single_tokens = next((row["output_tokens"] for row in rows if row["protocol"] == "single"), None)
    for row in rows:
        row |= by_case.get(row["protocol"], {"cases": 0})
        row["latency_median_s"], row["latency_p95_s"] = row["latency_s"] or (None, None)
        row["multiplier_median"], row["multiplier_p95"] = row.get("multipliers") or (None, None)
        row |= _gains(row, cost)
        if row["protocol"] not in BASELINES and measured.prices:
            row |= _plans(row, single_tokens, measured)
        row["unit"] = "usd" if measured.in_dollars else "tokens"
        row |= {name: tidy(value) for name, value in row.items() if isinstance(value, float)}
    table = _unless_tokens(pa.Table.from_pylist(rows, SCHEMA), measured)
    return noted(table, *_notes(rows, measured), *measured.notes)


def multipliers(measured: Measured) -> pa.Table:
    """One row per protocol and case with a known multiplier."""
    known = (
        f"SELECT protocol, case_id, cost_usd, single_usd, multiplier FROM ({MULTIPLIERS}) "
        "WHERE multiplier IS NOT NULL AND protocol <> 'single' ORDER BY protocol, case_id"
    )
    return _unless_tokens(query(measured.database, known), measured)


def plan_against_actual(summary: pa.Table) -> pa.Table:
    """The summary's planned, predicted and actual figures, one row per protocol and quantity."""
    rows = [
        {"protocol": row["protocol"], "quantity": name, "actual": row[name]}
        | {kind: row[f"{kind}_{name}"] for kind in ("planned", "predicted")}
        for row in summary.to_pylist()
        if row["planned_calls"] is not None
        for name in COMPARED
        if row["unit"] == "usd" or name != "cost_usd"
    ]
    figures = dict.fromkeys(("planned", "predicted", "actual"), REAL)
    return pa.Table.from_pylist(rows, pa.schema({"protocol": TEXT, "quantity": TEXT} | figures))


def _unless_tokens(table: pa.Table, measured: Measured) -> pa.Table:
    for index, name in enumerate(table.column_names):
        if "usd" in name and not measured.in_dollars:
            table = table.set_column(index, name, pa.nulls(len(table), REAL))
    return table


def _gains(row: dict[str, Any], settings: CostSettings) -> dict[str, Any]:
    gains: dict[str, Any] = {}
    for rival, name in zip(BASELINES, ("gain", "gain_over_vote"), strict=True):
        if row["protocol"] in ("single", rival) or not row.get(f"{rival}_cases"):
            continue
        wins, losses, cases = (row[f"{rival}_{count}"] for count in ("wins", "losses", "cases"))
        gain, (low, high) = (wins - losses) / cases, paired_interval(wins, losses, cases, settings.confidence)
        gains |= {f"{name}_pp": 100 * gain, f"{name}_low_pp": 100 * low, f"{name}_high_pp": 100 * high}
        if rival == "single":
            study = settings.gain_pp / 100, settings.confidence, settings.power
            gains |= {"paired_cases": cases, "cases_needed": cases_needed(wins, losses, cases, *study)}
            if gain > 0 and row["extra_usd"] is not None:
                gains["usd_per_extra_right"] = row["extra_usd"] / gain
    return gains


def _plans(row: dict[str, Any], single_tokens: float | None, measured: Measured) -> dict[str, Any]:
    """The plan as configured, the measured sizes, and the plan given those and the measured retry rates."""
    debate, cost = measured.pricing.debate, measured.pricing.cost
    order: Order = "simultaneous" if re.search("simul|concurrent|parallel", row["protocol"]) else "sequential"
    variant = variant_of(debate, order, cached=bool(row["cache_hit_rate"]))
    tariff = next(iter(measured.prices.values())).tariff

    def figures(kind: str, sizes: Sizes, settings: CostSettings, variant: Variant) -> dict[str, Any]:
        timeline = simulate(lay_out(sizes, order).step, settings, SIMULATED_CALLS)
        planned = bill(sizes, read_lengths(sizes, settings), tariff, settings, variant, timeline)
        return {f"{kind}_{name}": planned[name] for name in COMPARED}

    plans = figures("planned", debate, cost, variant)
    if sizes := _sizes(row, debate, single_tokens):
        attempts = (row["calls"] - row["judge_attempts"]) / row["turns"], row["judge_attempts"]
        turn, judge = (min(max(each - 1, 0), MAX_RETRIES) for each in attempts)
        seen = replace(cost, lengths=None, abandon_rate=0, retry_rate=turn, judge_retry_rate=judge)
        if row["judge_input"] < row["prefix"]:
            variant = replace(variant, judge_sees_document=False)
        plans |= vars(sizes) | figures("predicted", sizes, seen, variant)
    return plans


def _sizes(row: dict[str, Any], debate: Sizes, single_tokens: float | None) -> Sizes | None:
    """Of the mean finished debate, if there is one that the planner can describe."""
    if row["judge_input"] is None or (row["prefix"] or 0) < 1 or row["turns"] > MAX_TURNS / 2:
        return None
    turns = max(round(row["turns"]), 1)
    rounds = min(max(round(row["mean_rounds"] or debate.rounds), 1), turns)
    debaters, rounds = (turns // rounds, rounds) if turns % rounds == 0 else (turns, 1)
    return Sizes(
        debaters=debaters,
        rounds=rounds,
        prefix_tokens=row["prefix"],
        turn_tokens=row["transcript"] / row["turns"],
        judge_output_tokens=row["verdict"] or 0,
        single_output_tokens=min(single_tokens or debate.single_output_tokens, MAX_TOKENS),
        judge_prefix_tokens=max(row["judge_input"] - row["transcript"], 0),
    )


def _notes(rows: list[dict[str, Any]], measured: Measured) -> list[str]:
    notes = [f"Priced at {price}." for price in dict.fromkeys(map(str, measured.prices.values()))]
    if not measured.in_dollars:
        notes = [
            f"No price is known for {next(iter(measured.prices))}, so multipliers count tokens. {REMEDY}"
        ]
    if any(row["simulated"] for row in rows):
        notes.append("SIMULATED: a scripted engine gave these replies.")
    if unknown := sum(row["unknown_calls"] for row in rows):
        notes.append(
            f"Calls without usage: {unknown:,}. Their cost is unknown, so their cases are left out of the "
            "cost and the multiplier, and spent_usd and abandoned_usd are lower bounds. If your provider "
            "does not bill an outcome, list it, as in cost.unbilled_outcomes=[rate_limited]."
        )
    if any(row["cache_hit_rate"] is None and row["spent_usd"] for row in rows):
        notes.append("Where cached tokens are not reported, the hit rate is unknown and input pays in full.")
    if any(row.get("baseline") == "estimated" for row in rows):
        notes.append(
            "Without a single pass on the same case_id, its cost is estimated from the case's shortest "
            f"prompt and debate.single_output_tokens={measured.pricing.debate.single_output_tokens:g}."
        )
    if any(row["latency_is_sum"] for row in rows):
        notes.append("Without started_at, a run's latency is the sum of its calls', as if none overlapped.")
    return notes
