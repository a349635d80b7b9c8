"""The discussion study: where each setting lies, what it gained, and what its agents said and believed."""

from collections.abc import Iterator
from functools import partial
from statistics import median

import numpy as np
from matplotlib.axes import Axes

from unsettled.discussion.arms import FORCED
from unsettled.discussion.settings import TheorySettings
from unsettled.discussion.theory import meanfield
from unsettled.discussion.theory.rates import Rates
from unsettled.reports.charts import GREEN, GREY, INK, RED, label, look, percent, reach
from unsettled.reports.document import Block, Chart, Heading, Section, Sheet, Study, Tile, Widget
from unsettled.reports.views import Row, Views, column, grouped
from unsettled.reports.words import counted, listed, short, signed

TITLE = "Discussion"
SETTING = "model, benchmark, instruction"
MAX_TILES, MAX_TRANSCRIPTS, BOUNDARY_POINTS = 6, 24, 14
VERDICTS = {"helps": "beats voting", "hurts": "does worse than voting"}
UNFIT = (
    "No verdict on discussion: no setting is fit to compare.",
    "Each setting is left out, for a reason given below. Its rates and transcripts are still shown.",
)
ESTIMATES = f"""
FROM discussion_estimates LEFT JOIN (
    SELECT model, benchmark, avg((public = answer)::INT) AS p FROM turns WHERE round = 0 GROUP BY ALL
) USING (model, benchmark) ORDER BY {SETTING}
"""
# Settings take turns. Within one, the discussions in which most correct beliefs were withheld come first.
TRANSCRIPTS = f"""
WITH spoken AS MATERIALIZED (FROM transcripts), telling AS (
    SELECT {SETTING}, task_id, row_number() OVER (
        PARTITION BY {SETTING}
        ORDER BY count_if(withheld AND private = answer) DESC, count_if(withheld) DESC, task_id) AS turn
    FROM spoken GROUP BY {SETTING}, task_id ORDER BY turn, hash({SETTING}) LIMIT {MAX_TRANSCRIPTS}
)
SELECT spoken.*, question
FROM spoken JOIN telling USING ({SETTING}, task_id) JOIN discussion_tasks USING (benchmark, task_id)
ORDER BY turn, {SETTING}, agent, round
"""


def study(views: Views, theory: TheorySettings) -> Study:
    """`theory` gives the phase diagram its rates where none were measured."""
    if not (rows := views.rows(ESTIMATES)):
        return Study(TITLE, "No verdict on discussion yet: none is stored.")
    fit = [row for row in rows if not row["excluded"]]
    verdict, *reasons = _verdict(fit) if fit else UNFIT
    tiles = [_tile(row, _name(row, rows)) for row in fit] if len(fit) <= MAX_TILES else []
    missing = [
        f"Left out of the discussion's verdict: {listed([_name(row, rows) for row in own])}, as {reason}."
        for reason, own in grouped(rows, "excluded").items()
        if reason
    ]
    blocks = [*_rates(rows, theory), *_tables(views), *_transcripts(views)]
    simulated = any(column(rows, "simulated"))
    return Study(TITLE, verdict, reasons, tiles, [Section("discussion", TITLE, blocks)], missing, simulated)


def _verdict(rows: list[Row]) -> Iterator[str]:
    counts = [(words, column(rows, "verdict").count(verdict)) for verdict, words in VERDICTS.items()]
    if found := [f"{words} in {count}" for words, count in counts if count]:
        yield f"Discussion {listed(found)} of {counted(len(rows), 'setting')}."
    else:
        yield f"Discussion is not shown to beat voting, in {counted(len(rows), 'setting')}."
    above, below = (column(rows, "regime").count(f"{side} threshold") for side in ("above", "below"))
    sides = f"Agents are shown to be above it in {counted(above, 'setting')}, and below it in {below}."
    yield (
        "When outvoted agents hide their dissent more often than a threshold, a correct minority dies out. "
        + (sides if above or below else "No setting can be placed on either side of it.")
    )


def _name(row: Row, rows: list[Row]) -> str:
    """A setting, by its instruction and whatever else tells it from the others."""
    differing = [short(row[name]) for name in ("model", "benchmark") if len(set(column(rows, name))) > 1]
    return " · ".join([row["instruction"], *differing])


def _tile(row: Row, title: str) -> Tile:
    if row["gain"] is None:
        return Tile(title, "No verdict", "", signed(row["explanation"]))
    gain, low, high = (signed(f"{100 * row[name]:+z.0f}") for name in ("gain", "gain_low", "gain_high"))
    note = f"The 95% interval is {low} to {high}. "
    if row["margin"] is not None and row["instruction"] not in FORCED:
        note += f"Agents withhold at a rate of {row['c']:.2f}; the threshold is {row['c_star']:.2f}."
    return Tile(title, gain, "points of accuracy over voting", note, row["verdict"] == "hurts")


def _rates(rows: list[Row], theory: TheorySettings) -> Iterator[Block]:
    yield (
        "An outvoted agent withholds when it states the majority's answer against its own belief. Above a "
        "threshold rate c*, a small correct minority dies out. The margin is the withholding rate c less c*. "
        "Bars are 95% intervals."
        + " A hollow point is a setting that is left out of comparisons."
        * any(column(rows, "excluded"))
    )
    free = [row for row in rows if row["instruction"] not in FORCED]
    order = list(dict.fromkeys(column(free, "instruction")))
    if known := [row for row in _having(free, "a", "rho", "r") if not row["excluded"]]:
        rates = {name: median(column(known, name)) for name in ("a", "rho", "r")}
        peers, source = max(column(known, "peers")), "the median of the measured rates"
    else:
        rates = {"a": theory.a, "rho": theory.rho, "r": theory.r}
        peers, source = (
            theory.peers or theory.agents - 1,
            "the configured `theory` rates, for want of measured ones",
        )
    caption = (
        f"The boundary is for an endless team with {counted(peers, 'visible peer')} and {source}: "
        "a = {a:.2f}, ρ = {rho:.2f}, r = {r:.2f}. A point is a setting, at its tasks' mean start.".format(
            **rates
        )
    )
    draw = partial(_draw_phases, rates, peers, _having(free, "c", "p"), order)
    yield Chart("phase-diagram", "The phase diagram", caption, draw)
    if measured := _having(free, "margin", "gain"):
        caption = "Each setting against its own threshold. The theory expects gains left of zero."
        yield Chart(
            "gain-against-margin", "Gain against margin", caption, partial(_draw_gain, measured, order)
        )
    else:
        yield "Gain against margin is not drawn: no setting has both."


def _having(rows: list[Row], *names: str) -> list[Row]:
    return [row for row in rows if all(row[name] is not None for name in names)]


def _draw_phases(rates: dict[str, float], peers: int, rows: list[Row], order: list[str], axes: Axes) -> None:
    jump = meanfield.jump_point(Rates(0, **rates), peers) or 0
    after = jump + (0.999 - jump) * np.linspace(0.03, 1, BOUNDARY_POINTS) ** 2  # it is steepest at the jump
    c = np.array([0, jump, *after])
    starts = [meanfield.boundary(Rates(rate, **rates), peers) for rate in (0, *after)]
    p = np.array([1 if start is None else start for start in (starts[0], *starts)], float)
    axes.fill_between(c, np.minimum(p, 0.5), 0.5, color=GREEN, alpha=0.16, lw=0, label="the minority wins")
    axes.fill_between(c, 0, p, color=RED, alpha=0.12, lw=0, label="the team ends wrong")
    axes.plot(c, p, color=INK, lw=1)
    axes.axhline(0.5, color=GREY, lw=0.8, ls="--")
    axes.text(0.5, 0.96, "above half, a vote is already right", ha="center", va="top", color=GREY)
    _draw_settings(axes, rows, order, "c", "p")
    axes.tick_params(pad=6)
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="Withholding c", ylabel="Agents who start correct")
    percent(axes.yaxis)


def _draw_gain(rows: list[Row], order: list[str], axes: Axes) -> None:
    axes.axhline(0, color=GREY, lw=0.8)
    axes.axvline(0, color=GREY, lw=0.8)
    _draw_settings(axes, rows, order, "margin", "gain")
    axes.set(xlabel="Margin, c − c*", ylabel="Gain in accuracy over voting")
    percent(axes.yaxis)


def _draw_settings(axes: Axes, rows: list[Row], order: list[str], x: str, y: str) -> None:
    for instruction, own in grouped(rows, "instruction").items():
        style = look(order.index(instruction), ls="")
        across, up = reach(own, x), reach(own, y) if f"{y}_low" in own[0] else None
        axes.errorbar(column(own, x), column(own, y), up, across, lw=0.6, label=label(instruction), **style)
        hollow = [row for row in own if row["excluded"]]
        axes.plot(column(hollow, x), column(hollow, y), mfc="white", zorder=3, **style)


def _tables(views: Views) -> Iterator[Block]:
    def settings(columns: str) -> str:
        return f"SELECT {SETTING}, {columns} FROM discussion_estimates ORDER BY {SETTING}"

    outcomes = settings(
        "tasks, COLUMNS('^(vote_accuracy|accuracy|gain|margin)(_low|_high)?$'), verdict, cause"
    )
    rates = settings("opportunities, COLUMNS('^(c|a|gamma|c_star)(_low|_high)?$'), p_above, regime")
    yield Sheet("discussion-outcomes", "Discussion against voting", views.table(outcomes), folded=False)
    for name, title, sql in (
        ("discussion-rates", "The measured rates", rates),
        ("discussion-verdicts", "Each setting in words", settings("explanation")),
        ("withholding-shares", "What withholding depends on", "FROM withholding_shares WHERE share NOT NULL"),
        (
            "gain-margin",
            "Correlation of gain with margin",
            "FROM gain_margin_correlations WHERE spearman NOT NULL",
        ),
    ):
        yield Sheet(name, title, views.table(sql))


def _transcripts(views: Views) -> Iterator[Block]:
    discussions = grouped(views.rows(TRANSCRIPTS), "model", "benchmark", "instruction", "task_id")
    if discussions:
        yield Heading("Transcripts")
        yield "What each agent said beside what it believed, in the discussions with the most withholding."
        shown = [turns[0] | {"agents": grouped(turns, "agent")} for turns in discussions.values()]
        yield Widget("transcripts", shown)
