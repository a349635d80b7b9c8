"""What the trajectory viewer holds: a telling sample, and the trajectories that were asked for."""

from collections.abc import Sequence

from unsettled.errors import InputError
from unsettled.reports.document import Section, Widget
from unsettled.reports.views import Views, column, grouped

SAMPLE = 36
MAX_ASKED = 500
KINDS = {
    "asked": "Asked for",
    "lost": "A stop cuts off the right answer",
    "rescued": "A stop rescues a wrong trajectory",
    "kept": "A stop keeps the right answer",
    "wrong": "Wrong either way",
    "ran_on": "The rule never stops",
}
# The rules that the verdict speaks of come first: consensus at its best, then the sealed choices.
RULES = """
CREATE TABLE viewed_rules AS
WITH roles AS (
    SELECT rule_id, CASE role WHEN 'first_consensus' THEN 'First three probes that agree'
                              WHEN 'selected' THEN 'Selected for the ' || gate || ' gate: ' || family
                              WHEN 'best' THEN 'Best ' || family || ' rule for the ' || gate || ' gate'
                              ELSE 'Closest ' || family || ' rule to the ' || gate || ' gate' END AS title,
           (CASE WHEN role = 'first_consensus' THEN 2 WHEN role = 'selected' THEN 1
                 WHEN family = 'consensus' THEN 0 ELSE 3 END, rank, family) AS place, banks
    FROM diagnosed_rules LEFT JOIN gates USING (gate)
    WHERE role IN ('selected', 'best', 'closest', 'first_consensus')
)
SELECT rule_id, arg_min(title, place) AS title, any_value(banks) AS banks,
       row_number() OVER (ORDER BY min(place), rule_id) - 1 AS rule
FROM roles GROUP BY rule_id
"""
# Rules and outcomes take turns, with losses three times as often. The clearest losses come first: those in
# which the probes hold the stop's answer until the stop, and the right one for long after it.
SAMPLED = f"""
WITH outcomes AS MATERIALIZED (
    SELECT trajectory_id, rule, position AS stop, answer AS stop_answer,
           CASE WHEN position IS NULL THEN 'ran_on' WHEN baseline_correct THEN if(correct, 'kept', 'lost')
                ELSE if(correct, 'rescued', 'wrong') END AS kind
    FROM rule_stops JOIN viewed_rules USING (rule_id)
), losses AS (
    SELECT trajectory_id, rule,
           avg((position <= stop AND answer = stop_answer)::INT) * avg((position > stop AND correct)::INT)
               AS clarity
    FROM outcomes JOIN graded_probes USING (trajectory_id) WHERE kind = 'lost' AND bank = 'dense' GROUP BY ALL
), turns AS (
    SELECT *, row_number() OVER (PARTITION BY rule, kind ORDER BY clarity DESC, hash(trajectory_id, rule))
              * CASE kind WHEN 'lost' THEN 1 WHEN 'kept' THEN 3 WHEN 'rescued' THEN 3 ELSE 6 END
              + rule / 2 AS turn
    FROM outcomes LEFT JOIN losses USING (trajectory_id, rule)
)
SELECT trajectory_id, unnest(arg_min(struct_pack(kind, rule), (turn, rule, kind)))
FROM turns GROUP BY trajectory_id ORDER BY min(turn), trajectory_id LIMIT {SAMPLE}
"""
AMONG = "trajectory_id IN (SELECT unnest($1::VARCHAR[]))"
TEXTS = f"""
SELECT b.*, t.text, t.tokens AS text_tokens, t.reference, problem
FROM (FROM baselines WHERE {AMONG}) b JOIN (FROM trajectories WHERE {AMONG}) t USING (trajectory_id)
LEFT JOIN problems p ON p.benchmark = b.benchmark AND p.problem_id = b.problem_id
"""
STOPS = f"""
SELECT trajectory_id, rule, position, answer, correct, probe_tokens
FROM rule_stops JOIN viewed_rules USING (rule_id) WHERE {AMONG} ORDER BY rule
"""
PROBES = f"""
SELECT trajectory_id, bank, position, coalesce(answer, '') AS answer, correct, confidence FROM graded_probes
WHERE {AMONG} AND (bank = 'dense' OR bank IN (SELECT unnest(banks) FROM viewed_rules)) ORDER BY position, bank
"""


def section(views: Views, asked: Sequence[str]) -> Section:
    """`asked` must have passed `check`."""
    views.connection.execute(RULES)
    chosen = {name: {"kind": "asked", "rule": 0} for name in asked}
    chosen |= {row["trajectory_id"]: row for row in views.rows(SAMPLED) if row["trajectory_id"] not in asked}
    if not (ids := list(chosen)):
        return Section("trajectories", "Trajectories", [])
    rows, stops, probes = (views.rows(sql, ids) for sql in (TEXTS, STOPS, PROBES))
    stops_of, probes_of = grouped(stops, "trajectory_id"), grouped(probes, "trajectory_id")
    for row in rows:
        name = row["trajectory_id"]
        row |= chosen[name] | {"stops": stops_of.get(name, [])}
        own = probes_of.get(name, [])
        row["probes"] = {
            key: column(own, key) for key in ("bank", "position", "answer", "correct", "confidence")
        }
    rows.sort(key=lambda row: (list(KINDS).index(row["kind"]), ids.index(row["trajectory_id"])))
    data = {"kinds": KINDS, "rules": views.rows("FROM viewed_rules ORDER BY rule"), "trajectories": rows}
    text = (
        "Each row below is one answer, and each mark a probe that gave it. The sample is chosen to show what "
        "stops lose, so it is not typical. To add any other trajectory, give its id to "
        "`unsettled report --trajectory ID`."
    )
    return Section("trajectories", "Trajectories", [text, Widget("trajectories", data)])


def check(views: Views, asked: Sequence[str]) -> None:
    if len(asked) > MAX_ASKED:
        raise InputError(f"a report holds at most {MAX_ASKED} trajectories that are asked for")
    shown = views.values(f"SELECT trajectory_id FROM baselines WHERE {AMONG}", list(asked))
    if (name := next((name for name in asked if name not in shown), None)) is None:
        return
    match views.values("SELECT split FROM trajectories WHERE trajectory_id = ?", name):
        case []:
            raise InputError(
                f"there is no trajectory {name!r}. An id is MODEL/BENCHMARK/SEED/PROBLEM_ID, as in the "
                "`trajectories` view."
            )
        case ["train" | "dev", *_]:
            raise InputError(f"trajectory {name} has not been replayed. `unsettled diagnose` says why.")
    raise InputError(f"trajectory {name} is held out, and is shown only after `unsettled confirm`.")
