"""`debate`, `cost plan` and `cost report`."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

import unsettled
from unsettled.cli.command import Command, Output

if TYPE_CHECKING:
    import pyarrow as pa

    from unsettled.config import Config

# Each table that people see, as column names. The first column of the result leads every one.
PLAN = (
    "cost_usd monthly_usd multiplier latency_median_s latency_p95_s peak_tokens_per_minute",
    "calls prefix_tokens transcript_tokens judge_tokens input_tokens billed_input_tokens output_tokens",
)
SPREAD = "cost_p95_usd multiplier_median multiplier_p95"
REPORT = (
    "cases cost_usd multiplier_median multiplier_mean multiplier_p95 multiplier_all_in cache_hit_rate",
    "spent_usd extra_calls_per_run abandoned_runs abandoned_usd"
    " latency_median_s latency_p95_s over_budget_share",
    "accuracy gain_pp gain_low_pp gain_high_pp gain_over_vote_pp usd_per_extra_right cases_needed",
)


def debate(config: Config, _: Namespace) -> Output:
    return _report(config, unsettled.run_debates(config))


def cost_plan(config: Config, _: Namespace) -> Output:
    from unsettled.debate.notes import notes

    rows = unsettled.cost_plan(config)
    if config.cost.of != "debate":
        return Output(rows, f"{_totals(config, rows)}\n{notes(rows)}".strip())
    first = rows.to_pylist()[0]
    text = (
        f"A single pass costs ${first['single_usd']:.4g} a case, or ${first['single_monthly_usd']:,.2f} for "
        f"{config.cost.cases_per_month:,.0f} cases a month."
    )
    return Output(rows, f"{text}\n{notes(rows)}", _tables(rows, *PLAN, *[SPREAD] * bool(config.cost.lengths)))


def _totals(config: Config, rows: pa.Table) -> str:
    calls, plain, cached, most = (
        sum(rows[name].to_pylist()) for name in ("calls", "cost_usd", "cached_cost_usd", "max_cost_usd")
    )
    total = f"{calls:,} calls cost about ${plain:,.2f}, or ${cached:,.2f} with a prefix cache."
    if config.cost.of == "discussion":
        return f"{total} That leaves out reasoning. With every call at its output limit: ${most:,.2f}."
    length = f"{config.cost.trajectory_tokens:,} tokens" if config.cost.trajectory_tokens else "its budget"
    return f"{total} Every new trajectory is taken to run to {length}, and every probe to its cap."


def cost_report(config: Config, arguments: Namespace) -> Output:
    return _report(config, unsettled.cost_report(config, arguments.operand))


def _report(config: Config, rows: pa.Table) -> Output:
    from unsettled.debate.notes import notes
    from unsettled.debate.report import SIZES, plan_against_actual

    cost, lines = config.cost, []
    if cost.latency_budget_s and rows["over_budget_share"].null_count < len(rows):
        lines.append(f"The latency budget is {cost.latency_budget_s:g} s.")
    if rows["gain_pp"].null_count < len(rows):
        lines.append(
            f"Gains are over the single pass, with {cost.confidence:.0%} intervals. cases_needed is for "
            f"{cost.power:.0%} power to see a gain of {cost.gain_pp:g} points."
        )
    if compared := plan_against_actual(rows):
        lines.append("`planned` takes its sizes from the configuration, and `predicted` from these calls.")
    if sized := next((row for row in rows.to_pylist() if row["debaters"]), None):
        overrides = " ".join(f"debate.{name}={sized[name]:.0f}" for name in SIZES)
        lines.append(f"To plan with them: unsettled cost plan {overrides}")
    tables = (*_tables(rows, *REPORT), *[compared] * bool(compared))
    return Output(rows, "\n".join([*lines, notes(rows)]).strip(), tables)


def _tables(rows: pa.Table, *groups: str) -> tuple[pa.Table, ...]:
    """A table with nothing to say is left out."""
    filled = [names for names in map(str.split, groups) if any(rows[n].null_count < len(rows) for n in names)]
    return tuple(rows.select([rows.column_names[0], *names]) for names in filled)


COMMANDS = [
    Command("debate", "Run debates with a judge beside a single pass and a vote", debate),
    Command("cost plan", "Predict a protocol's tokens, bill and latency", cost_plan),
    Command("cost report", "Measure the bill from per-call rows", cost_report, "[LEDGER]"),
]
