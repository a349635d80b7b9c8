"""The discussion study's stored tables. docs/discussion-views.md describes them."""

from pathlib import Path

import pyarrow as pa

from unsettled.store.schema import Catalog, Table

TEXT, INT, LONG, REAL, FLAG = pa.string(), pa.int32(), pa.int64(), pa.float64(), pa.bool_()
TEXTS = pa.list_(TEXT)
DISCUSSION, ESTIMATES = "discussion", "discussion_estimates"  # the stages


def _with_intervals(*names: str) -> dict[str, pa.DataType]:
    return {f"{name}{end}": REAL for name in names for end in ("", "_low", "_high")}


_NOTE = pa.struct({"id": TEXT, "text": TEXT, "about": TEXT})
TASKS = Table(
    "discussion_tasks",
    pa.schema(
        {"benchmark": TEXT, "task_id": TEXT, "level": INT, "question": TEXT, "options": TEXTS, "answer": TEXT}
        | {"aliases": TEXTS, "briefing": pa.list_(_NOTE), "notes": pa.list_(pa.list_(_NOTE))}
    ),
)
TURNS = Table(
    "turns",  # a valid log as it stands
    pa.schema(
        {"model": TEXT, "benchmark": TEXT, "task_id": TEXT, "instruction": TEXT, "branch": TEXT}
        | {"round": INT, "agent": INT, "agent_model": TEXT, "reasoning": FLAG}
        | {"private": TEXT, "public": TEXT, "said": TEXT, "believed": TEXT, "answer": TEXT}
        | {"peers": pa.list_(INT), "nb_public": TEXTS, "share": TEXT, "share_about": TEXT}
        | {"briefing_about": TEXTS, "notes_about": TEXTS, "tally": pa.map_(TEXT, INT)}
        | {"probe_ok": FLAG, "probe_mode": TEXT, "simulated": FLAG, "attempts": INT}
        | {"reply": TEXT, "reply_reasoning": TEXT, "reply_finish_reason": TEXT}
        | {"probe_reply": TEXT, "probe_reasoning": TEXT, "probe_finish_reason": TEXT}
    ),
)

RESULTS = {
    "estimates": Table(
        "discussion_estimates",
        pa.schema(
            {"model": TEXT, "benchmark": TEXT, "instruction": TEXT, "branch": TEXT}
            | {"verdict": TEXT, "regime": TEXT, "cause": TEXT}
            | _with_intervals("c", "a", "gamma", "c_star", "margin")
            | {"p_above": REAL}
            | _with_intervals("vote_accuracy", "accuracy", "gain", "predicted_accuracy", "rho", "r")
            | {"gamma_point": REAL, "tempering": REAL}
            | _with_intervals("gamma_tied", "gamma_majority", "rho_tied", "rho_majority")
            | _with_intervals("c_supported", "c_tied", "c_opposed", "pooling", "utilization", "conformity")
            | {"off_rule_rate": REAL}
            | dict.fromkeys(("tasks", "agents", "peers", "rounds", "statements", "unparsed_statements"), LONG)
            | dict.fromkeys(("unparsed_probes", "dropped_turns", "opportunities", "withheld"), LONG)
            | {"internalized": LONG, "conformed": LONG, "probe_mode": TEXT, "simulated": FLAG}
            | {"strength": TEXT, "excluded": TEXT, "explanation": TEXT, "reasons": TEXTS}
        ),
    ),
    "shares": Table(
        "withholding_shares",
        pa.schema(
            {"component": TEXT} | _with_intervals("share") | {"method": TEXT, "settings": INT, "reason": TEXT}
        ),
    ),
    "effects": Table(
        "withholding_effects", pa.schema({"component": TEXT, "level": TEXT} | _with_intervals("effect_logit"))
    ),
    "correlations": Table(
        "gain_margin_correlations",
        pa.schema(
            {"benchmark": TEXT, "settings": INT}
            | _with_intervals("spearman", "split_half")
            | {"reason": TEXT}
        ),
    ),
}

CATALOG = Catalog((TASKS, TURNS, *RESULTS.values()), (Path(__file__).with_name("views.sql"),))
