"""The early-exit study: its verdict in a few sentences, and the sections that bear it out."""

from collections.abc import Iterator, Sequence

from unsettled.early_exit import findings
from unsettled.reports import frontier, reasons, trajectories, transfer
from unsettled.reports.document import Study, Tile
from unsettled.reports.views import Row, Views, column, grouped
from unsettled.reports.words import counted, family_name, listed, short, signed

TITLE = "Early exit"
MAX_NAMED_CHARS = 40
REREAD = "coverage rules scopes rule_summary gate_outcomes baselines diagnosed_rules rule_stops graded_probes"
CONSENSUS = "A consensus rule stops a model once its recent answers agree."
DEER = "A DEER rule stops a model once it is confident of a trial answer."
OUTCOMES = f"FROM gate_outcomes JOIN gates USING (gate) ORDER BY rank, {findings.SCOPE_ORDER}, family"
# The sealed choice or, before a seal, what it would be.
CHOICES = """
CREATE TABLE choices AS FROM selections UNION ALL FROM candidates WHERE NOT EXISTS (FROM selections)
"""
CHOSEN = f"""
FROM gate_results JOIN choices USING (gate, rule_id) JOIN rules USING (rule_id)
ORDER BY {findings.SCOPE_ORDER}
"""


def study(views: Views, asked: Sequence[str]) -> Study:
    """`asked` names trajectories to add to the viewer."""
    gates = views.rows("FROM gates ORDER BY rank")
    simulated = bool(views.rows("FROM environments WHERE source = 'simulated' LIMIT 1"))
    if not gates:
        trajectories.check(views, asked)
        return Study(TITLE, "No verdict on early exit yet: no rule has been replayed.", simulated=simulated)
    views.keep(*REREAD.split())
    trajectories.check(views, asked)
    views.connection.execute(CHOICES)
    scope = gates[0]["select_on"]
    states = {row["scope"]: row["state"] for row in views.rows("FROM scopes")}
    described = [line for side in (False, True) for line in findings.scope_states(views.connection, side)]
    lacking = tuple(f"{name}: " for name, state in states.items() if state != "complete")
    missing = [line for line in described if line.startswith(lacking)]
    missing += [line for line in findings.caveats(views.connection) if line and "simulated" not in line]
    verdict, tiles = f"No verdict on early exit: {scope} has too little evidence.", []
    why = [line.removeprefix(f"{scope}: no verdict. ") for line in missing if line.startswith(f"{scope}: ")]
    more = [" ".join([*why, "The figures below show what was measured, but no rule is called safe."])]
    if states.get(scope) == "complete":
        outcomes, choices = views.rows(OUTCOMES), grouped(views.rows(CHOSEN), "gate")
        verdict = _verdict([row for row in outcomes if row["scope"] == scope], scope)
        paragraphs = _on_consensus(outcomes, gates[0]), _on_choice(gates, choices), _on_doubt(views)
        more = list(filter(None, map(" ".join, paragraphs)))
        tiles = [_tile(gate, choices.get(gate["gate"], []), outcomes) for gate in gates]
    sections = (
        frontier.section(views, gates, scope),
        transfer.section(views, gates, scope),
        trajectories.section(views, asked),
        reasons.section(views, scope),
    )
    return Study(TITLE, verdict, more, tiles, [s for s in sections if s.blocks], missing, simulated)


def _verdict(outcomes: list[Row], scope: str) -> str:
    families = grouped(outcomes, "family")
    passing = [family for family, rows in families.items() if any(column(rows, "passing"))]
    if not passing:
        return f"No rule both saves tokens and keeps accuracy: none passes a gate on {scope}."
    rules = f"{listed(list(map(family_name, passing)))} rules"
    if "consensus" in families and "consensus" not in passing:
        return f"Agreement alone is not a safe reason to stop: only {rules} pass a gate on {scope}."
    return f"Stopping early can pay: some {rules} pass a gate on {scope}."


def _on_consensus(outcomes: list[Row], gate: Row) -> Iterator[str]:
    scopes = grouped([row for row in outcomes if row["family"] == "consensus"], "scope")
    if not (own := scopes.pop(gate["select_on"], None)):
        return
    rules = f"{own[0]['rules']:,} tried"
    if passed := [f"{row['passing']:,} pass the {row['gate']} gate" for row in own if row["passing"]]:
        yield f"{CONSENSUS} Of the {rules}, {listed(passed)}."
        return
    yield (
        f"{CONSENSUS} None of the {rules} passes. The closest to the {gate['gate']} gate "
        f"{findings.trade(own[0])}: {findings.shortfall(own[0])}."
    )
    elsewhere = [f"{rows[0]['passing']:,} on {short(s)}" for s, rows in scopes.items() if rows[0]["passing"]]
    if elsewhere:
        yield f"Elsewhere some do pass that gate: {listed(elsewhere)}."


def _on_choice(gates: list[Row], choices: dict[str, list[Row]]) -> Iterator[str]:
    """For the first gate that has a rule. The tiles show every gate's."""
    for gate in [gate for gate in gates if gate["gate"] in choices][:1]:
        results = choices[gate["gate"]]
        own = _at(results, gate["select_on"])
        name = f"`{own['rule_id']}`"
        if len(name) > MAX_NAMED_CHARS:
            name = f"one of the {family_name(own['family'])} rules"
        if own["family"] == "deer":
            yield DEER
        yield f"The choice for the {gate['gate']} gate is {name}. It {findings.trade(own)}."
        yield from _confirmation(results)


def _confirmation(results: list[Row]) -> Iterator[str]:
    held_out = [row for row in results if row["scope"] not in transfer.OPEN_SCOPES]
    if not held_out:
        yield "It has not been tried on held-out data."
    if confirmed := [short(row["scope"]) for row in held_out if row["passed"]]:
        yield f"It is confirmed on {listed(confirmed)}."
    for row in held_out:
        if not row["passed"]:
            yield f"It fails on {short(row['scope'])}, with {findings.shortfall(row)}."


def _on_doubt(views: Views) -> Iterator[str]:
    """A gate reads point estimates. Say so if the first selected rule's interval goes past its limit."""
    for row in views.rows(
        "FROM rule_intervals JOIN selections USING (rule_id) JOIN gates USING (gate) "
        "WHERE scope IN ('test', select_on) ORDER BY rank, scope <> 'test' LIMIT 1"
    ):
        if row["drop_pp_high"] > row["max_drop_pp"]:
            yield signed(
                f"Passing a gate is no guarantee: on the {counted(row['problems'], 'problem')} of "
                f"{row['scope']}, its drop has a 95% interval of {row['drop_pp_low']:.1f} to "
                f"{row['drop_pp_high']:.1f} pp. `unsettled certify` tests for a bound."
            )


def _tile(gate: Row, results: list[Row], outcomes: list[Row]) -> Tile:
    title, scope = f"{gate['gate']} gate", gate["select_on"]
    if not results:
        note = f"None meets its limits on {scope}: {findings.limits(gate)}."
        if any(row["passing"] for row in outcomes if (row["gate"], row["scope"]) == (gate["gate"], scope)):
            note = f"Some pass on {scope}, but none is {gate['margin_pp']:g} pp inside the limit on the drop."
        return Tile(title, "No rule", "", note)
    own = _at(results, scope)
    drop = signed(f"saved on {scope}, for a drop of {own['drop_pp']:z.2f} pp")
    failed = any(not row["passed"] for row in results if row["scope"] not in transfer.OPEN_SCOPES)
    note = " ".join([f"`{own['rule_id']}`", *_confirmation(results)])
    return Tile(title, f"{own['net_saving']:.1%}", drop, note, failed)


def _at(results: list[Row], scope: str) -> Row:
    return next(row for row in results if row["scope"] == scope)
