"""Whether what was seen on one split holds on the others, and on unseen models."""

from collections.abc import Iterator
from functools import partial
from textwrap import fill

from matplotlib.axes import Axes

from unsettled.early_exit.findings import SCOPE_ORDER
from unsettled.reports.charts import GREY, INK, label, look, reach
from unsettled.reports.document import Block, Chart, Section, Sheet
from unsettled.reports.views import Row, Views, column, grouped

OPEN_SCOPES = ("train", "dev", "train+dev")
SELECTED = f"""
SELECT gate, scope, passed, drop_pp, drop_pp_low, drop_pp_high, net_saving, net_saving_low, net_saving_high,
       positive_share, rule_id
FROM gate_results JOIN selections USING (gate, rule_id) JOIN gates USING (gate)
LEFT JOIN (SELECT rule_id, scope, COLUMNS('_(low|high)$') FROM rule_intervals) USING (rule_id, scope)
ORDER BY rank, {SCOPE_ORDER}
"""
PASSING = (
    "SELECT transfer.* FROM transfer JOIN gates USING (gate) ORDER BY from_scope, to_scope, rank, family"
)
PAIRS = f"""
SELECT scope, drop_pp, own_drop_pp
FROM rule_summary JOIN (SELECT rule_id, drop_pp AS own_drop_pp FROM drawn WHERE scope = $1) USING (rule_id)
WHERE scope <> $1 AND NOT list_contains(string_split($1, '+'), scope)
ORDER BY {SCOPE_ORDER}, rule_id
"""


def section(views: Views, gates: list[Row], scope: str) -> Section:
    """Reads the table `drawn` that the frontier leaves."""
    return Section("transfer", "Transfer across splits and models", list(_blocks(views, gates, scope)))


def _blocks(views: Views, gates: list[Row], scope: str) -> Iterator[Block]:
    scopes = views.table(
        "SELECT scope, replace(state, '_', ' ') AS state, environments, trajectories, "
        f"expected_trajectories, baseline_accuracy FROM scopes ORDER BY {SCOPE_ORDER}"
    )
    if set(scopes["scope"].to_pylist()) <= set(OPEN_SCOPES):
        yield "Held-out data is locked until the selection is sealed and confirmed, so none appears here."
    else:
        yield (
            f"Rules are chosen on {scope} and sealed. Only then are they replayed on the test split and on "
            "unseen models. A selected rule is confirmed on a scope if it passes its gate there too."
        )
    selected = views.table(SELECTED)
    if len(selected):
        caption = "Bars are 95% intervals, and black ticks the gates' limits. A hollow point fails its gate."
        draw = partial(_draw_selected, selected.to_pylist(), gates)
        yield Chart("transfer-selected", "The selected rules on each scope", caption, draw)
    if pairs := views.rows(PAIRS, scope):
        caption = f"Above the line, a rule loses more than it did on {scope}."
        yield Chart("transfer", "Every rule, elsewhere", caption, partial(_draw_pairs, pairs, scope))
    yield Sheet("selected-rules", "The selected rules", selected, "Intervals are 95%.", folded=False)
    yield Sheet("transfer", "Rules that pass on one scope, and on another", views.table(PASSING))
    yield Sheet("scopes", "What each scope holds", scopes)


def _draw_selected(rows: list[Row], gates: list[Row], axes: Axes) -> None:
    scopes, by_gate = list(dict.fromkeys(column(rows, "scope"))), grouped(rows, "gate")
    for number, gate in enumerate(gate for gate in gates if gate["gate"] in by_gate):
        own, style = by_gate[gate["gate"]], look(number)
        shift = 0.7 * ((number + 0.5) / len(by_gate) - 0.5)
        y = [scopes.index(row["scope"]) + shift for row in own]
        drops, half = column(own, "drop_pp"), 0.35 / len(by_gate)
        axes.errorbar(drops, y, xerr=reach(own, "drop_pp"), ls="", lw=1, label=label(gate["gate"]), **style)
        failed = [(drop, at) for drop, at, row in zip(drops, y, own, strict=True) if not row["passed"]]
        axes.plot(
            [drop for drop, _ in failed], [at for _, at in failed], ls="", mfc="white", zorder=3, **style
        )
        axes.vlines(
            [gate["max_drop_pp"]] * len(y), [at - half for at in y], [at + half for at in y], INK, lw=1.2
        )
    axes.set_yticks(range(len(scopes)), [fill(label(scope), 14) for scope in scopes])
    axes.grid(False, axis="y")
    axes.set(xlabel="Drop in accuracy (pp)", ylim=(len(scopes) - 0.5, -0.5))


def _draw_pairs(rows: list[Row], scope: str, axes: Axes) -> None:
    for number, (name, own) in enumerate(grouped(rows, "scope").items()):
        style = look(number, ls="", mew=0)
        size, alpha = (2, 0.35) if len(own) > 200 else (4.5, 0.8)
        axes.plot(column(own, "own_drop_pp"), column(own, "drop_pp"), ms=size, alpha=alpha, **style)
        axes.plot([], [], label=label(name), **style)
    axes.axline((0, 0), slope=1, color=GREY, lw=0.8)
    axes.set(xlabel=f"Drop on {scope} (pp)", ylabel="Drop elsewhere (pp)")
