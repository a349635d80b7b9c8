"""Gate outcomes in plain words: what passed, what came closest, and by how much."""

from collections.abc import Iterator, Sequence
from typing import Any

import duckdb
import pyarrow as pa

from unsettled.store.database import query

Row = dict[str, Any]
SCOPE_ORDER = "coalesce(list_position(['train+dev', 'dev', 'train', 'test'], scope), 9), scope"


def outcomes(views: duckdb.DuckDBPyConnection, held_out: bool) -> pa.Table:
    return query(
        views,
        f"SELECT gate_outcomes.* FROM gate_outcomes JOIN gates USING (gate) WHERE {_side(held_out)} "
        f"ORDER BY {SCOPE_ORDER}, rank, family",
    )


def on_sweep(views: duckdb.DuckDBPyConnection, found: pa.Table) -> str:
    gates = query(views, "FROM gates ORDER BY rank").to_pylist()
    scope = gates[0]["select_on"]
    rows = [row for row in found.to_pylist() if row["scope"] == scope]
    lines = list(scope_states(views, held_out=False))
    for gate in gates if rows else []:
        lines += ["", f"{gate['gate']} on {scope} ({limits(gate)}):"]
        lines += [f"  {_outcome(row)}" for row in rows if row["gate"] == gate["gate"]]
        if gate["margin_pp"]:
            lines.append(
                f"  `seal` selects only among rules {gate['margin_pp']:g} pp inside the drop's limit."
            )
    return "\n".join([*lines, *caveats(views)])


def on_confirmation(views: duckdb.DuckDBPyConnection) -> str:
    lines = list(scope_states(views, held_out=True))
    results = query(
        views,
        f"FROM gate_results JOIN selections USING (gate, rule_id) WHERE {_side(True)} ORDER BY {SCOPE_ORDER}",
    ).to_pylist()
    for gate in query(views, "FROM gates LEFT JOIN selections USING (gate) ORDER BY rank").to_pylist():
        lines += ["", f"{gate['gate']} ({limits(gate)}): {gate['rule_id'] or 'no rule was selected'}"]
        for row in (row for row in results if row["gate"] == gate["gate"]):
            verdict = "confirmed" if row["passed"] else f"not confirmed, with {shortfall(row)}"
            lines.append(f"  {row['scope']}: {verdict}. It {trade(row)}.")
    return "\n".join([*lines, *caveats(views)])


def on_certificate(row: Row) -> str:
    claim = f"a drop below {row['max_drop_pp']:g} pp at {100 * row['confidence']:g}% confidence"
    unit = {"pooled": "each problem", "macro": "each benchmark"}[row["weighting"]]
    tested = f"{row['problems']:,} problems of {row['tested_on']}, {unit} counting once ({row['weighting']})"
    if row["outcome"] == "certified":
        return (
            f"{row['model']}: certified for {claim}.\n  {row['rule_id']}\n"
            f"  On {tested}, it {trade(row)}.\n  Rule file: {row['rule_file']}"
        )
    if row["outcome"] == "too_little_evidence":
        return f"{row['model']}: no verdict. It is too seldom right to show any loss, on {tested}."
    advice = "No rule that saves tokens stays under the limit on these data, so more problems are no cure."
    if row["problems_needed"]:
        advice = f"It would take about {row['problems_needed'] - row['problems']:,} more tested problems."
    return f"{row['model']}: not certifiable for {claim}, on {tested}.\n  {advice}"


def limits(gate: Row) -> str:
    return (
        f"drop at most {gate['max_drop_pp']:g} pp, net saving at least {gate['min_net_saving']:.0%}, "
        f"saving in at least {gate['min_positive_share']:.0%} of environments"
    )


def trade(row: Row) -> str:
    tokens = "saves" if row["net_saving"] >= 0 else "adds"
    accuracy = "loses" if row["drop_pp"] >= 0 else "gains"
    return f"{tokens} {abs(row['net_saving']):.1%} of tokens and {accuracy} {abs(row['drop_pp']):.2f} pp"


def shortfall(row: Row) -> str:
    misses = (
        (row["excess_drop_pp"], "{:.2f} pp too much drop"),
        (100 * row["missing_saving"], "{:.2f} points too little saving"),
        (100 * row["missing_share"], "a positive share {:.0f} points too low"),
    )
    return " and ".join(words.format(amount) for amount, words in misses if amount > 0)


def _side(held_out: bool) -> str:
    return f"scope {'NOT ' if held_out else ''}IN ('train', 'dev', 'train+dev')"


def _outcome(row: Row) -> str:
    if row["passing"]:
        count = f"{row['passing']:,} of {row['rules']:,} pass"
        return f"{row['family']}: {count}. The best {trade(row)}.\n    {row['rule_id']}"
    count = f"none of {row['rules']:,} passes"
    return f"{row['family']}: {count}. The closest {trade(row)}: {shortfall(row)}.\n    {row['rule_id']}"


def scope_states(views: duckdb.DuckDBPyConnection, held_out: bool) -> Iterator[str]:
    needed = "(SELECT max(min_baseline_correct) FROM gates) AS needed"
    states = {
        "complete": "{trajectories:,} trajectories in {environments} environments, "
        "{baseline_accuracy:.2%} right at full length.",
        "absent": "absent. No trajectories are stored.",
        "incomplete": "no verdict. It has {trajectories:,} of its {expected_trajectories:,} trajectories.",
        "unprobed": "no verdict. It lacks the probes that the rules read; `collect` adds them.",
        "too_little_evidence": "no verdict. The model is right on {baseline_correct} of {trajectories:,} "
        "trajectories, and it takes {needed} to tell whether a rule loses any.",
    }
    sql = f"SELECT *, {needed} FROM scopes WHERE {_side(held_out)} ORDER BY {SCOPE_ORDER}"
    for row in query(views, sql).to_pylist():
        yield f"{row['scope']}: {states[row['state']].format(**row)}"


def caveats(views: duckdb.DuckDBPyConnection) -> Sequence[str]:
    unrecorded = views.execute(
        """SELECT family, bank, string_agg(DISTINCT scope, ', ' ORDER BY scope)
           FROM (SELECT DISTINCT family, unnest(banks) AS bank FROM rules), coverage
           WHERE trajectories > 0 AND NOT list_contains(coverage.banks, bank) GROUP BY ALL ORDER BY ALL"""
    ).fetchall()
    lines = [
        f"No verdict on {scopes} for {family} rules that read the {bank} bank: it was not recorded there."
        for family, bank, scopes in unrecorded
    ]
    ((timeouts,),) = views.execute("SELECT count(*) FROM grades WHERE outcome = 'timeout'").fetchall()
    if timeouts:
        lines.append(
            f"The grader timed out on {timeouts} distinct answers. They count as wrong; see `grades`."
        )
    if views.execute("FROM environments WHERE source = 'simulated'").fetchall():
        lines.append("These traces are simulated: they come from a scripted engine, not from a model.")
    return ["", *lines] if lines else []
