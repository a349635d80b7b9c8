"""The debate study: what each protocol cost, where the tokens went, and how good the plan was."""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes

from unsettled.debate.measure import Pricing, measure_store
from unsettled.debate.notes import notes
from unsettled.debate.report import BASELINES, multipliers, plan_against_actual, summary
from unsettled.reports.charts import AMBER, BLUE, GREEN, GREY, label, look
from unsettled.reports.document import Block, Chart, Section, Sheet, Study, Tile
from unsettled.reports.views import Row, Views, column, grouped
from unsettled.reports.words import counted, listed, signed

TITLE = "Debate cost"
TERMS = {"prefix": BLUE, "transcript": AMBER, "output": GREEN}
MAX_TICKS = 8
COSTS = (
    "protocol cases cost_usd multiplier_median multiplier_mean multiplier_p95 accuracy gain_pp gain_low_pp "
    "gain_high_pp gain_over_vote_pp gain_over_vote_low_pp gain_over_vote_high_pp"
)
RUNNING = (
    "protocol runs extra_calls_per_run abandoned_runs cache_hit_rate latency_median_s latency_p95_s spent_usd"
)


def study(views: Views, pricing: Pricing) -> Study:
    if not views.rows("FROM debate_runs LIMIT 1"):
        return Study(TITLE, "No verdict on debate yet: none is stored.")
    measured = measure_store(views.connection, pricing)
    table = summary(measured)
    rows = table.to_pylist()
    debates = [row for row in rows if row["protocol"] not in BASELINES and row["multiplier"] is not None]
    verdict = "The cost of debate is unknown: no case has both a finished debate and its usage."
    if debates:
        ends = dict.fromkeys(f"{end(column(debates, 'multiplier')):.1f}" for end in (min, max))
        unit = "as much as" if measured.in_dollars else "the tokens of"
        verdict = f"A debate costs {' to '.join(ends)} times {unit} a single pass."
    caption = notes(table).replace("\n", " ")
    terms, cases, plans = views.table("FROM debate_terms"), multipliers(measured), plan_against_actual(table)
    blocks: list[Block] = [
        "Debaters argue for some rounds, and a judge decides. The multiplier is what that costs on a case, "
        "over the cost of a single pass.",
        *_charts(terms, cases, plans),
        Sheet(
            "debate-cost", "Cost and accuracy of each protocol", _chosen(table, COSTS), caption, folded=False
        ),
        Sheet("debate-running", "Retries, cache and latency", _chosen(table, RUNNING)),
        Sheet("plan-against-actual", "Plan against actual", plans),
        Sheet("terms", "Tokens by round", terms),
        Sheet("multipliers", "Each case's multiplier", cases),
    ]
    tiles = [_tile(row, pricing) for row in debates]
    missing = [
        f"Abandoned after failed calls: {counted(row['abandoned_runs'], row['protocol'] + ' run')}."
        for row in rows
        if row["abandoned_runs"]
    ]
    simulated = any(column(rows, "simulated"))
    sections = [Section("cost", TITLE, blocks)]
    return Study(
        TITLE, verdict, [" ".join(_on_gain(debates))] if debates else [], tiles, sections, missing, simulated
    )


def _on_gain(debates: list[Row]) -> Iterator[str]:
    untold = []
    for gain, rival in (("gain", "a single pass"), ("gain_over_vote", "a vote among single passes")):
        known = [row for row in debates if row[f"{gain}_pp"] is not None]
        better = [row["protocol"] for row in known if row[f"{gain}_low_pp"] > 0]
        worse = [row["protocol"] for row in known if row[f"{gain}_high_pp"] < 0]
        for protocols, words in ((better, "more"), (worse, "less")):
            if protocols:
                yield f"{listed(protocols).capitalize()} debate is {words} accurate than {rival}."
        if not better and not worse:
            untold.append(rival)
    if untold:
        yield f"These cases do not show that it is more accurate than {' or '.join(untold)}."


def _tile(row: Row, pricing: Pricing) -> Tile:
    note = ""
    if row["gain_pp"] is not None:
        note = (
            f"On {counted(row['paired_cases'], 'case')}, accuracy changes by {row['gain_pp']:+z.0f} points "
            f"({pricing.cost.confidence:.0%} interval {row['gain_low_pp']:+z.0f} to "
            f"{row['gain_high_pp']:+z.0f})."
        )
    unit = f"the {'cost' if row['unit'] == 'usd' else 'tokens'} of a single pass"
    return Tile(f"{row['protocol']} debate", f"{row['multiplier']:.1f}×", unit, signed(note))


def _chosen(table: pa.Table, names: str) -> pa.Table:
    """Without the columns that hold nothing, such as dollars for a model with no price."""
    kept = table.select([name for name in names.split() if table[name].null_count < len(table)])
    return kept.rename_columns([re.sub("_(low|high)_pp$", r"_pp_\1", name) for name in kept.column_names])


def _charts(terms: pa.Table, cases: pa.Table, plans: pa.Table) -> Iterator[Chart]:
    for protocol, rows in grouped(terms.to_pylist(), "protocol").items():
        caption = "Mean tokens of a debate. Every call reads the prefix again, and the transcript grows."
        yield Chart(f"terms-{protocol}", f"Terms by round, {protocol}", caption, partial(_draw_terms, rows))
    if len(cases):
        caption = "The share of cases that cost at most so many single passes."
        yield Chart(
            "multipliers", "The multiplier's distribution", caption, partial(_draw_spread, cases.to_pylist())
        )
    if rows := [row for row in plans.to_pylist() if row["quantity"] == "multiplier"]:
        caption = "The plan takes its sizes from the configuration, and the prediction from these calls."
        yield Chart("plan-against-actual", "Plan against actual", caption, partial(_draw_plans, rows))


def _draw_terms(rows: list[Row], axes: Axes) -> None:
    at, below = np.arange(len(rows)), np.zeros(len(rows))
    for term, colour in TERMS.items():
        tokens = np.nan_to_num(np.array(column(rows, f"{term}_tokens"), float))
        axes.bar(at, tokens, 0.65, bottom=below, color=colour, label=term)
        below += tokens
    step = -(-len(rows) // MAX_TICKS)
    axes.set_xticks(at[::-step], ["judge" if row["is_judge"] else row["round"] for row in rows[::-step]])
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.grid(False, axis="x")
    axes.set(xlabel="Round", ylabel="Tokens")


def _draw_spread(rows: list[Row], axes: Axes) -> None:
    for number, (protocol, own) in enumerate(grouped(rows, "protocol").items()):
        axes.ecdf(column(own, "multiplier"), color=look(number)["color"], label=label(protocol))
    axes.yaxis.set_major_formatter("{x:.0%}")
    axes.set(xlabel="Multiplier", ylabel="Cases", xlim=(0, None), ylim=(0, 1.03))


def _draw_plans(rows: list[Row], axes: Axes) -> None:
    at = np.arange(len(rows))
    for shift, kind, colour in ((-0.27, "planned", GREY), (0, "predicted", AMBER), (0.27, "actual", BLUE)):
        bars = axes.bar(at + shift, np.array(column(rows, kind), float), 0.25, color=colour, label=kind)
        axes.bar_label(bars, fmt="{:.1f}", padding=1)
    axes.set_xticks(at, [label(row["protocol"]) for row in rows])
    axes.grid(False, axis="x")
    axes.set(ylabel="Multiplier", xlim=(-0.8, len(rows) - 0.2), ymargin=0.1)
