"""The early-exit study: its verdict in a few sentences, and the sections that bear it out."""

from collections.abc import Iterator, Sequence

from unsettled.early_exit import findings
from unsettled.reports import frontier, reasons, trajectories, transfer
from unsettled.reports.document import Study, counted, listed
from unsettled.reports.views import Row, Views, column, grouped

TITLE = "Early exit"


def study(views: Views, asked: Sequence[str]) -> Study:
    """`asked` names trajectories to add to the viewer."""
    gates = views.rows("FROM gates ORDER BY rank")
    simulated = bool(views.rows("FROM environments WHERE source = 'simulated' LIMIT 1"))
    if not gates:
        return Study(TITLE, "No verdict on early exit yet: no rule has been replayed.", simulated=simulated)
    views.keep("coverage", "rules", "scopes", "rule_summary", "gate_outcomes", "baselines", "diagnosed_rules")
    scope = gates[0]["select_on"]
    states = dict(zip(*views.table("SELECT scope, state FROM scopes").to_pydict().values(), strict=True))
    described = [line for side in (False, True) for line in findings.scope_states(views.connection, side)]
    lacking = tuple(f"{name}: " for name, state in states.items() if state != "complete")
    missing = [line for line in described if line.startswith(lacking)]
    missing += [line for line in findings.caveats(views.connection) if line and "simulated" not in line]
    if states.get(scope) == "complete":
        verdict, *more = _verdict(views, gates, scope)
    else:
        verdict = f"No verdict on early exit: {scope} has too little evidence."
        more = ["Its figures are shown where they exist, but no rule is called safe."]
    sections = (
        frontier.section(views, gates, scope),
        transfer.section(views, gates, scope),
        reasons.section(views, scope),
        trajectories.section(views, asked),
    )
    return Study(
        TITLE, verdict, more, [section for section in sections if section.blocks], missing, simulated
    )


def _verdict(views: Views, gates: list[Row], scope: str) -> Iterator[str]:
    outcomes = views.rows(
        "FROM gate_outcomes JOIN gates USING (gate) WHERE scope = ? ORDER BY rank, family", scope
    )
    families = grouped(outcomes, "family")
    passing = [family for family, rows in families.items() if any(column(rows, "passing"))]
    rules = f"{listed(passing)} rules pass{' a gate' * (len(gates) > 1)} on {scope}"
    if not passing:
        yield f"No rule is a safe reason to stop: none passes a gate on {scope}."
    elif "consensus" in families and "consensus" not in passing:
        yield f"Agreement alone is not a safe reason to stop, but some {rules}."
    else:
        yield f"Some {rules}."
    if "consensus" in families:
        yield _on_consensus(families["consensus"])
    sealed = views.rows("FROM selections")
    chosen = {row["gate"]: row["rule_id"] for row in sealed or views.rows("FROM candidates")}
    for gate in gates:
        if gate["gate"] in chosen:
            yield " ".join(_on_choice(views, gate, chosen[gate["gate"]], bool(sealed)))
        elif any(row["passing"] for row in outcomes if row["gate"] == gate["gate"]):
            yield (
                f"No rule is selected for the {gate['gate']} gate: none is {gate['margin_pp']:g} pp inside "
                "its limit on the drop."
            )
    yield from _on_doubt(views)


def _on_consensus(outcomes: list[Row]) -> str:
    rules = counted(outcomes[0]["rules"], "consensus rule")
    if passed := [f"{row['passing']:,} pass {row['gate']}" for row in outcomes if row["passing"]]:
        return f"Of {rules}, {listed(passed)}."
    closest = outcomes[0]
    return (
        f"None of {rules} passes. The closest to the {closest['gate']} gate {findings.trade(closest)}: "
        f"{findings.shortfall(closest)}."
    )


def _on_choice(views: Views, gate: Row, rule_id: str, sealed: bool) -> Iterator[str]:
    results = views.rows(
        f"FROM gate_results JOIN rules USING (rule_id) WHERE gate = ? AND rule_id = ? "
        f"ORDER BY {findings.SCOPE_ORDER}",
        gate["gate"],
        rule_id,
    )
    own = next(row for row in results if row["scope"] == gate["select_on"])
    name = rule_id if len(rule_id) <= 40 else f"one {own['family']} rule"
    yield f"For the {gate['gate']} gate, {name} {findings.trade(own)} on {own['scope']}."
    held_out = [row for row in results if row["scope"] not in transfer.OPEN_SCOPES]
    if not held_out:
        yield f"It is {'sealed, but' if sealed else 'not sealed, and'} not yet confirmed on held-out data."
    if confirmed := [row["scope"] for row in held_out if row["passed"]]:
        yield f"It is confirmed on {listed(confirmed)}."
    for row in held_out:
        if not row["passed"]:
            yield f"It is not confirmed on {row['scope']}, with {findings.shortfall(row)}."


def _on_doubt(views: Views) -> Iterator[str]:
    """A gate reads point estimates. Say so if the first selected rule's interval goes past its limit."""
    for row in views.rows(
        "FROM rule_intervals JOIN selections USING (rule_id) JOIN gates USING (gate) "
        "WHERE scope IN ('test', select_on) ORDER BY rank, scope <> 'test' LIMIT 1"
    ):
        if row["drop_pp_high"] > row["max_drop_pp"]:
            yield (
                f"Passing a gate is no bound on the loss: on the {row['problems']:,} problems of {row['scope']}, "
                f"the {row['gate']} rule's drop has a 95% interval of {row['drop_pp_low']:.1f} to "
                f"{row['drop_pp_high']:.1f} pp. `unsettled certify` tests for a bound."
            )
