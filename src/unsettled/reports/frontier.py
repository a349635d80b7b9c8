"""Saving against drop for every rule, and the consensus rules by window and share."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from unsettled.early_exit.findings import SCOPE_ORDER, limits
from unsettled.reports.charts import GREEN, INK, label, look, percent
from unsettled.reports.document import Block, Chart, Heading, Section, Sheet, Widget
from unsettled.reports.views import Row, Views, column, grouped
from unsettled.reports.words import counted, family_name, signed

MAX_DRAWN = 5000  # of a scope's rules, besides those on a frontier or named elsewhere in the report
MAX_LABELLED_WINDOWS = 12
DROP_TICKS = (-100, -50, -20, -10, -5, -2, -1, 0, 1, 2, 5, 10, 20, 50, 100)
FIGURES = ("drop_pp", "net_saving", "gross_saving", "positive_share")

# A rule is on its family's frontier if every rule of the family that saves as much loses more.
DRAWN = f"""
CREATE TABLE drawn AS
WITH placed AS (
    SELECT rule_summary.*, family, rule_id IN (SELECT rule_id FROM choices) AS selected,
        coalesce(drop_pp < min(drop_pp) OVER (
            PARTITION BY scope, family ORDER BY net_saving DESC, drop_pp, rule_id
            ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), true) AS on_frontier,
        count(*) OVER (PARTITION BY scope) AS rules, count(*) OVER (PARTITION BY scope, family) AS siblings,
        row_number() OVER (PARTITION BY scope, family ORDER BY hash(rule_id)) AS place
    FROM rule_summary JOIN rules USING (rule_id)
)
FROM placed
WHERE on_frontier OR selected OR rule_id IN (SELECT rule_id FROM gate_outcomes) OR rules <= {MAX_DRAWN}
   OR place <= {MAX_DRAWN} / (SELECT count(DISTINCT family) FROM rules)
"""
POINTS = f"""
SELECT drawn.*, coalesce(passes, []) AS passes
FROM drawn LEFT JOIN (
    SELECT scope, rule_id, list(rank ORDER BY rank) AS passes
    FROM gate_results JOIN gates USING (gate) WHERE passed GROUP BY ALL
) USING (scope, rule_id)
ORDER BY scope <> ?, {SCOPE_ORDER}, net_saving, rule_id
"""


def families(views: Views) -> list[str]:
    """In the order of their colours."""
    order = "family <> 'consensus', family <> 'deer', family"
    return views.values(f"SELECT DISTINCT family FROM rules ORDER BY {order}")


def section(views: Views, gates: list[Row], scope: str) -> Section:
    """Reads the table `choices` that the study leaves."""
    views.connection.execute(DRAWN)
    points = views.rows(POINTS, scope)
    blocks = [*_frontier(views, gates, points), *_tables(views, scope), *_map(views, scope)] if points else []
    return Section("frontier", "Saving against drop", blocks)


def _frontier(views: Views, gates: list[Row], points: list[Row]) -> Iterator[Block]:
    yield (
        "A stopping rule probes the model for its answer so far, and decides whether to stop there. Each "
        "point is one rule: further right it saves more tokens, after paying for its probes, and higher up "
        "it loses more accuracy, in percentage points (pp). A gate is a set of limits, fixed beforehand. To "
        "pass, a rule must lie in the gate's green region and save tokens in enough environments."
    )
    scopes, order = grouped(points, "scope"), families(views)
    judged = views.values("SELECT scope FROM scopes WHERE state = 'complete'")
    index = {rule_id: number for number, rule_id in enumerate(dict.fromkeys(column(points, "rule_id")))}
    charts: list[Chart] = []
    data = []
    for name, rows in scopes.items():
        caption = (
            f"{counted(rows[0]['rules'], 'rule')} on {name}. Each line is a family's frontier. Figures "
            "are means over environments: one model on one benchmark with one seed."
        )
        if len(rows) < rows[0]["rules"]:
            caption += f" {len(rows):,} are drawn, among them every rule on a frontier."
        if name not in judged:
            caption += " This scope has too little evidence for a verdict."
        spots = [(row["net_saving"], row["drop_pp"]) for row in rows]
        draw = partial(_draw, rows, gates, order)
        file = f"frontier-{name}" if charts else "frontier"
        charts.append(Chart(file, f"The frontier on {name}", caption, draw, (5.8, 4.5), spots))
        figures = {figure: np.round(column(rows, figure), 5).tolist() for figure in FIGURES}
        data.append(
            {"name": name, "label": label(name), "judged": name in judged, "passes": column(rows, "passes")}
            | {"rules": [index[row["rule_id"]] for row in rows]}
            | {"frontier": [number for number, row in enumerate(rows) if row["on_frontier"]]}
            | figures
        )
    # It opens on a selected rule or, with none, on the one that saves most within the first gate's drop.
    first = max(
        next(iter(scopes.values())),
        key=lambda row: (row["selected"], row["drop_pp"] <= gates[0]["max_drop_pp"], row["net_saving"]),
    )
    yield Widget(
        "frontier",
        {"rules": list(index), "first": index[first["rule_id"]], "scopes": data}
        | {"gates": [{"name": gate["gate"], "limits": limits(gate)} for gate in gates]},
        charts,
    )


def _draw(rows: list[Row], gates: list[Row], order: list[str], axes: Axes) -> None:
    for family, own in sorted(grouped(rows, "family").items(), key=lambda item: -len(item[1])):
        style, many = look(order.index(family)), len(own) > 200
        x, y = np.array(column(own, "net_saving")), np.array(column(own, "drop_pp"))
        best = np.array(column(own, "on_frontier"))
        size, alpha = (2.4, 0.18) if many else (3.2, 0.55)
        name = f"{label(family_name(family))} ({own[0]['siblings']:,})"
        axes.plot(x[~best], y[~best], ls="", mew=0, ms=size, alpha=alpha, **style)
        axes.plot(
            x[best],
            y[best],
            lw=1.5,
            ms=1.5 if many else 3.6,
            zorder=3,
            label=name,
            **style,
        )
    if chosen := [row for row in rows if row["selected"]]:
        at = column(chosen, "net_saving"), column(chosen, "drop_pp")
        axes.plot(*at, "o", ms=10, mfc="none", mec=INK, mew=1, zorder=4, label="selected")

    axes.set_yscale("asinh", linear_width=1.5)
    drops = [*column(rows, "drop_pp"), *column(gates, "max_drop_pp"), 0]
    savings = [*column(rows, "net_saving"), *column(gates, "min_net_saving"), 0]
    bottom, right = 1.2 * min(drops) - 0.5, max(max(savings) + 0.04, 0.75)
    axes.set_yticks(DROP_TICKS, [signed(str(tick)) for tick in DROP_TICKS])
    axes.minorticks_off()
    axes.set(xlim=(min(savings) - 0.03, right), ylim=(bottom, 1.2 * max(drops) + 0.5))
    for gate in gates:
        left, top = gate["min_net_saving"], gate["max_drop_pp"]
        region = (left, bottom - 1), right - left + 1, top - bottom + 1
        axes.add_patch(Rectangle(*region, fc=(GREEN, 0.08), ec=(GREEN, 0.8), lw=0.7))
        place = {"xytext": (-3, -3), "textcoords": "offset points", "ha": "right", "va": "top"}
        axes.annotate(f"{label(gate['gate'])} gate", (right, top), color="#00664a", size=8.5, **place)  # type: ignore[arg-type]
    percent(axes.xaxis)
    axes.set_xlabel(f"Net saving of tokens on {label(rows[0]['scope'])}")
    axes.set_ylabel("Drop in accuracy (pp; scale stretched near 0)")


def _tables(views: Views, scope: str) -> Iterator[Block]:
    yield Sheet(
        "gate-outcomes",
        f"Gate outcomes on {scope}",
        views.table(
            "SELECT gate, family, rules, passing, drop_pp, net_saving, positive_share, rule_id "
            "FROM gate_outcomes JOIN gates USING (gate) WHERE scope = ? ORDER BY rank, passing DESC, family",
            scope,
        ),
        "Each row shows the family's best rule that passes or, if none does, the closest.",
        folded=False,
    )
    yield Sheet(
        "frontier",
        f"The rules on each family's frontier on {scope}",
        views.table(
            f"SELECT family, {', '.join(FIGURES)}, rule_id FROM drawn WHERE scope = ? AND on_frontier "
            "ORDER BY family, net_saving",
            scope,
        ),
    )


def _map(views: Views, scope: str) -> Iterator[Block]:
    cells = views.table(
        "SELECT window_size, share, count(*) AS rules, median(drop_pp) AS median_drop_pp, "
        "median(net_saving) AS median_net_saving, min(drop_pp) AS least_drop_pp, "
        "max(net_saving) AS best_saving FROM rule_summary JOIN rules USING (rule_id) "
        "WHERE scope = ? AND family = 'consensus' GROUP BY ALL ORDER BY ALL",
        scope,
    )
    if not (rows := cells.to_pylist()):
        return
    yield Heading("Window by share")
    yield (
        "A consensus rule stops when one answer fills a share of the last few probes, its window. "
        f"Each cell is the median of the rules with that window and share, on {scope}."
    )
    maps = (
        ("drop", "Drop in accuracy (pp)", "median_drop_pp", "{:z.1f}", "Oranges"),
        ("saving", "Net saving", "median_net_saving", "{:z.0%}", "Blues"),
    )
    for name, title, figure, form, colours in maps:
        draw = partial(_draw_map, rows, figure, form, colours)
        yield Chart(f"window-by-share-{name}", title, "", draw, (4.8, 2.3))
    yield Sheet("window-by-share", "Consensus rules by window and share", cells)


def _draw_map(rows: list[Row], figure: str, form: str, colours: str, axes: Axes) -> None:
    windows, shares = (sorted(set(column(rows, name))) for name in ("window_size", "share"))
    values = np.full((len(shares), len(windows)), np.nan)
    for row in rows:
        values[shares.index(row["share"]), windows.index(row["window_size"])] = row[figure]
    axes.grid(False)
    edges = (np.arange(len(levels) + 1) - 0.5 for levels in (windows, shares))
    mesh = axes.pcolormesh(*edges, values, cmap=colours)
    if len(windows) <= MAX_LABELLED_WINDOWS and len(shares) <= MAX_LABELLED_WINDOWS // 2:
        dark = np.asarray(mesh.norm(values)) > 0.6
        for y, x in np.argwhere(~np.isnan(values)):
            colour = "white" if dark[y, x] else INK
            axes.text(x, y, signed(form.format(values[y, x])), ha="center", va="center", color=colour)
    else:
        axes.figure.colorbar(mesh, format=lambda value, _: form.format(value))
    for axis, levels, most in ((axes.xaxis, windows, MAX_LABELLED_WINDOWS), (axes.yaxis, shares, 6)):
        at = range(0, len(levels), -(-len(levels) // most))
        axis.set_ticks(at, [f"{levels[i]:g}" for i in at])
    axes.spines[:].set_visible(False)
    axes.set(xlabel="Window (probes)", ylabel="Share that must agree")
