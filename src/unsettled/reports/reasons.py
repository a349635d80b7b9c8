"""The diagnostics: why rules pass or fail."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from unsettled.early_exit.findings import SCOPE_ORDER
from unsettled.reports.charts import BLUE, GREEN, GREY, RED, label, look, percent
from unsettled.reports.document import Block, Chart, Heading, Section, Sheet
from unsettled.reports.frontier import families
from unsettled.reports.views import Row, Views, column, grouped
from unsettled.reports.words import counted, family_name, signed

TENTH = "Tenth of the trajectory"
MIN_SHARE = 0.02
HEADLINE = "rule_id IN (SELECT rule_id FROM diagnosed_rules WHERE headline)"
FIRST_CONSENSUS = """
SELECT sum(trajectories) AS trajectories, sum(stops) AS fired, sum(abandoned) AS left_behind,
       weighted_avg(stop_accuracy, stops) AS at_stop, weighted_avg(baseline_accuracy, stops) AS at_end,
       weighted_avg(recovery, abandoned) AS recovered
FROM first_consensus WHERE scope = ? HAVING fired > 0
"""
# Tables with no chart: file, title, and a query whose parameter is the scope.
TABLES = (
    (
        "other-gate-outcomes",
        "The gates with free probes, and with consensus at DEER's positions",
        "SELECT replace(terms, '_', ' ') AS terms, gate, family, rules, passing "
        "FROM other_gate_outcomes JOIN gates USING (gate) WHERE scope = ? ORDER BY terms DESC, rank, family",
    ),
    (
        "decision-density",
        "Chances to stop, and each schedule's cheapest rule that saves anything",
        "SELECT family, schedule, median_chances, drop_pp, net_saving, rule_id FROM decision_density "
        "WHERE scope = ? ORDER BY family, median_chances, schedule",
    ),
    (
        "weighting",
        "Macro beside pooled weighting, and the probe tax",
        "SELECT lost, rescued, drop_pp, pooled_drop_pp, net_saving, pooled_net_saving, probe_tax, "
        f"prefill_ratio, rule_id FROM rule_weighting WHERE scope = ? AND {HEADLINE} ORDER BY rule_id",
    ),
    (
        "budgets",
        "Smaller token budgets",
        "SELECT budget_share, baseline_accuracy, drop_pp, net_saving, rule_id FROM rule_variants "
        "WHERE scope = ? AND variant = 'budget' ORDER BY rule_id, budget_share DESC",
    ),
)


def section(views: Views, scope: str) -> Section:
    blocks: list[Block] = []
    if views.rows("FROM baselines LIMIT 1"):
        blocks = [*_agreement(views, scope), *_windows(views, scope), *_signals(views, scope)]
        blocks += [
            *_errors(views),
            Heading("Under other assumptions"),
            *(Sheet(n, title, views.table(q, scope)) for n, title, q in TABLES),
        ]
    return Section("why", "Why rules pass or fail", blocks)


def _agreement(views: Views, scope: str) -> Iterator[Block]:
    yield Heading("What agreement is worth")
    for row in views.rows(FIRST_CONSENSUS, scope):
        recovery = "" if row["recovered"] is None else f", and {row['recovered']:.0%} of those finish right"
        yield (
            f"On {scope}, three probes in a row agree in {row['fired']:,} of {row['trajectories']:,} "
            f"trajectories. That first consensus is right {row['at_stop']:.0%} of the time, against "
            f"{row['at_end']:.0%} if the model goes on. The model later abandons the agreed answer in "
            f"{row['left_behind']:,}{recovery}."
        )
    if rows := views.rows("FROM consensus_timing WHERE scope = ? AND tenth NOT NULL ORDER BY tenth", scope):
        caption = f"Where three probes first agree. Accuracy is drawn for bars of {MIN_SHARE:.0%} or more."
        yield Chart("consensus-timing", "When agreement comes", caption, partial(_draw_timing, rows))
    if rows := views.rows(
        f"FROM wording_sensitivity WHERE scope <> 'train+dev' ORDER BY {SCOPE_ORDER}, tenth"
    ):
        caption = "Positions at which two wordings of the probe get different answers."
        yield Chart("wording", "How much the wording matters", caption, partial(_draw_wording, rows))
    for view, title in (
        ("first_consensus", "First consensus"),
        ("end_state_agreement", "Agreement at the end"),
    ):
        sql = f"SELECT * EXCLUDE scope FROM {view} WHERE scope = ? ORDER BY ALL"
        yield Sheet(view.replace("_", "-"), f"{title}, by model and benchmark", views.table(sql, scope))


def _windows(views: Views, scope: str) -> Iterator[Block]:
    sweep = views.table(
        "SELECT window_size, stops, lost, rescued, non_terminal_share, drop_pp, net_saving, rule_id "
        "FROM window_sweep WHERE scope = ? ORDER BY window_size",
        scope,
    )
    yield Heading("The price of a saving")
    if rows := sweep.to_pylist():
        narrow, wide = (
            f"{row['window_size']}, stops lose {counted(row['lost'], 'right answer')} and rescue "
            f"{counted(row['rescued'], 'wrong one')}"
            + ("" if row["net_saving"] is None else f" for a net saving of {row['net_saving']:.0%}")
            for row in (rows[0], rows[-1])
        )
        yield signed(f"With a unanimous window of {narrow}." + f" With {wide}." * (len(rows) > 1))
        caption = "Right answers lost and wrong ones rescued, as the window grows."
        yield Chart("window-sweep", "Harm against rescue", caption, partial(_draw_windows, rows))
    matched = views.table(
        "SELECT arm, min_saving, drop_pp, net_saving, rule_id FROM matched_saving WHERE scope = ? "
        "ORDER BY ALL",
        scope,
    )
    if len(matched):
        draw = partial(_draw_matched, matched.to_pylist(), families(views))
        yield Chart("matched-saving", "Matched saving", "Each family's least drop for a given saving.", draw)
    yield Sheet("window-sweep", "The window sweep", sweep)
    yield Sheet("matched-saving", "The cheapest rule at each saving", matched)


def _signals(views: Views, scope: str) -> Iterator[Block]:
    gaps = views.table(
        "SELECT g.* EXCLUDE scope FROM gap_split g JOIN gates USING (gate) WHERE scope = ? ORDER BY rank",
        scope,
    )
    oracle = views.table(f"FROM oracle ORDER BY {SCOPE_ORDER}")
    sentences = []
    for gap in gaps.to_pylist()[:1]:
        sentences.append(
            f"Within the {gap['gate']} gate's drop, the best DEER rule saves {gap['deer_saving']:.1%} and "
            f"the best consensus rule {gap['consensus_saving']:.1%}."
        )
        if gap["statistic"] is not None:
            sentences.append(
                f"Of that gap, {100 * gap['statistic']:.1f} points come from reading confidence in place of "
                f"agreement, {100 * gap['positions']:.1f} from where the probes are taken and "
                f"{100 * gap['probing_cost']:.1f} from what they cost."
            )
    sentences += [
        f"An oracle that stops at the first right probe would save {row['net_saving']:.0%}, and be right "
        f"{row['accuracy']:.1%} of the time against {row['baseline_accuracy']:.1%} at full length."
        for row in oracle.to_pylist()
        if row["scope"] == scope
    ]
    if sentences:
        yield from (Heading("What a better signal gains"), signed(" ".join(sentences)))
    yield Sheet("gap-split", "The gap from consensus to DEER", gaps)
    yield Sheet("oracle", "The oracle", oracle)


def _errors(views: Views) -> Iterator[Block]:
    shares = views.table(
        "SELECT source, sheet, label, meaning, stops, share AS share_of_stops FROM error_shares ORDER BY ALL"
    )
    if not len(shares):
        return
    yield Heading("Kinds of wrong stop")
    yield (
        "The automatic labels come from a rule-based first pass over the wrong stops of first consensus, "
        "which reads answers and not the reasoning. `unsettled taxonomy export` writes those stops as a "
        "sheet to label."
    )
    draw = partial(_draw_errors, shares.to_pylist())
    yield Chart("wrong-stops", "Share of wrong stops, by kind", "", draw, (4.8, 2.8))
    yield Sheet("wrong-stops", "Kinds of wrong stop, by source", shares)
    agreement = views.table("FROM label_agreement ORDER BY ALL")
    yield Sheet("label-agreement", "Agreement between sheets", agreement)


def _draw_timing(rows: list[Row], axes: Axes) -> None:
    tenths, counts = column(rows, "tenth"), np.array(column(rows, "trajectories"))
    axes.bar(tenths, counts / counts.sum(), color=GREY, alpha=0.35, label="share of first agreements")
    rows = [row for row in rows if row["trajectories"] >= MIN_SHARE * counts.sum()]
    tenths = column(rows, "tenth")
    axes.plot(tenths, column(rows, "baseline_accuracy"), "s-", color=BLUE, label="right at full length")
    axes.plot(tenths, column(rows, "stop_accuracy"), "o-", color=RED, label="right if stopped there")
    axes.set(xlabel=TENTH, xticks=range(1, 11), xlim=(0.4, 10.6), ylim=(-0.02, 1.03))
    percent(axes.yaxis)


def _draw_wording(rows: list[Row], axes: Axes) -> None:
    for number, (scope, own) in enumerate(grouped(rows, "scope").items()):
        axes.plot(column(own, "tenth"), column(own, "disagreement"), label=label(scope), **look(number))
    axes.set(xlabel=TENTH, ylabel="Disagreement", xticks=range(1, 11), xlim=(0.4, 10.6), ylim=(0, None))
    percent(axes.yaxis)


def _draw_windows(rows: list[Row], axes: Axes) -> None:
    at = np.arange(len(rows))
    for shift, name, colour in ((-0.2, "lost", RED), (0.2, "rescued", GREEN)):
        bars = axes.bar(at + shift, column(rows, name), 0.4, color=colour, label=name)
        if len(rows) <= 10:
            axes.bar_label(bars, size=7.5, padding=1)
    step = -(-len(rows) // 12)
    axes.set_xticks(at[::step], column(rows, "window_size")[::step])
    axes.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    axes.grid(False, axis="x")
    axes.set(xlabel="Window (probes)", ylabel="Trajectories", ylim=(0, max(axes.get_ylim()[1], 1) * 1.03))


def _draw_matched(rows: list[Row], order: list[str], axes: Axes) -> None:
    for arm, own in grouped(rows, "arm").items():
        style = look(order.index(arm)) if arm in order else look(0) | {"ls": ":", "mfc": "white"}
        name = label(family_name(arm)) if arm in order else "consensus at DEER's positions"
        axes.plot(column(own, "min_saving"), column(own, "drop_pp"), ms=3, lw=1.2, label=name, **style)
    axes.set(xlabel="Net saving, at least", ylabel="Least drop (pp)")
    percent(axes.xaxis)


def _draw_errors(rows: list[Row], axes: Axes) -> None:
    kinds, sheets = list(dict.fromkeys(column(rows, "meaning"))), grouped(rows, "source", "sheet")
    for number, ((source, sheet), own) in enumerate(sheets.items()):
        height = 0.8 / len(sheets)
        y = [kinds.index(row["meaning"]) - 0.4 + (number + 0.5) * height for row in own]
        name = label(sheet if source == "sheet" else source)
        axes.barh(y, column(own, "share_of_stops"), 0.9 * height, color=look(number)["color"], label=name)
    axes.set_yticks(range(len(kinds)), kinds)
    axes.grid(False, axis="y")
    axes.set(xlim=(0, None), ylim=(len(kinds) - 0.5, -0.5))
    percent(axes.xaxis)
