"""The early-exit study's stored tables. docs/tables.md describes each column."""

from pathlib import Path

import pyarrow as pa

from unsettled.store.schema import Catalog, Table

TEXT, INT, LONG, REAL, FLAG = pa.string(), pa.int32(), pa.int64(), pa.float64(), pa.bool_()
PLACE = {"model": TEXT, "benchmark": TEXT, "seed": LONG, "split": TEXT}

# Observations, published by `import` or `collect` as the stage "traces".

ENVIRONMENTS = Table(
    "environments",  # the plan: what must be there for a verdict, whether or not it is
    pa.schema(PLACE | {"scope": TEXT, "problems": INT, "budget": INT, "answer_shape": TEXT, "source": TEXT}),
)
PROBLEMS = Table(
    "problems",
    pa.schema({"benchmark": TEXT, "problem_id": LONG, "split": TEXT, "problem": TEXT, "reference": TEXT}),
)
TRAJECTORIES = Table(
    "trajectories",
    pa.schema(
        {"trajectory_id": TEXT}
        | PLACE
        | {
            "problem_id": LONG,
            "reference": TEXT,
            "final_answer": TEXT,
            "finished": FLAG,
            "finish_reason": TEXT,
            "tokens": INT,
            "prompt_tokens": INT,
            "text": TEXT,
            "prompt_token_ids": pa.list_(INT),
            "token_ids": pa.list_(INT),
            "logprobs": pa.list_(pa.float32()),
            "entropies": pa.list_(pa.float32()),
            "margins": pa.list_(pa.float32()),
            "latency_ms": REAL,
        }
    ),
)
PROBES = Table(
    "probes",
    pa.schema(
        {
            "trajectory_id": TEXT,
            "bank": TEXT,
            "position": INT,
            "answer": TEXT,
            "certain": FLAG,
            "output_tokens": INT,
            "prompt_tokens": INT,
            "cached_tokens": INT,
            "triggers": pa.list_(TEXT),
            "entropy_drop": REAL,
            "entropy_z": REAL,
            "confidence": REAL,
            "closed_thinking": FLAG,
            "signal": REAL,
            "text": TEXT,
            "token_ids": pa.list_(INT),
            "logprobs": pa.list_(REAL),
            "finish_reason": TEXT,
            "latency_ms": REAL,
        }
    ),
)

# Derived by `sweep` for train and dev, and by `confirm` for held-out data.

RULES = Table(
    "rules",
    pa.schema(
        {
            "rule_id": TEXT,
            "family": TEXT,
            "schedule": TEXT,
            "validity": TEXT,
            "window_size": INT,
            "share": REAL,
        }
        | {"certainty": FLAG, "min_tokens": INT, "threshold": REAL, "ending": TEXT}
        | {"banks": pa.list_(TEXT), "definition": TEXT}
    ),
)
GATES = Table(
    "gates",
    pa.schema(
        {"gate": TEXT, "rank": INT, "max_drop_pp": REAL, "min_net_saving": REAL, "min_positive_share": REAL}
        | {"min_baseline_correct": INT, "select_on": TEXT, "margin_pp": REAL}
    ),
)
GRADES = Table(
    "grades",
    pa.schema(
        {
            "benchmark": TEXT,
            "problem_id": LONG,
            "answer": TEXT,
            "correct": FLAG,
            "outcome": TEXT,
            "judge": TEXT,
        }
    ),
)
COVERAGE = Table(
    "coverage",
    pa.schema({"scope": TEXT} | PLACE | {"problems": INT, "trajectories": INT, "banks": pa.list_(TEXT)}),
)
RULE_METRICS = Table(
    "rule_metrics",
    pa.schema(
        {"rule_id": TEXT}
        | PLACE
        | dict.fromkeys(("n", "correct", "baseline_correct", "lost", "stopped"), LONG)
        | dict.fromkeys(("main_tokens", "probe_tokens", "probe_prompt_tokens", "baseline_tokens"), LONG)
    ),
)

# The lock on held-out data.

TIME = pa.timestamp("ms")  # UTC
SELECTIONS = Table("selections", pa.schema({"gate": TEXT, "rule_id": TEXT}))
SEALS = Table(
    "seals",
    pa.schema(
        {"seal": TEXT, "sealed_at": TIME, "hashes": pa.map_(TEXT, TEXT), "selected": pa.map_(TEXT, TEXT)}
    ),
    log=True,
)
HELD_OUT_REPLAYS = Table(
    "held_out_replays",
    pa.schema(
        {"seal": TEXT, "replayed_at": TIME, "purpose": TEXT, "scopes": pa.list_(TEXT)}
        | {"rules": INT, "trajectories": INT}
    ),
    log=True,
)

CERTIFICATES = Table(
    "certificates",
    pa.schema(
        {"certified_at": TIME, "model": TEXT, "outcome": TEXT, "max_drop_pp": REAL, "confidence": REAL}
        | {"weighting": TEXT, "tested_on": TEXT, "problems": INT, "problems_needed": LONG, "rule_id": TEXT}
        | {"drop_pp": REAL, "net_saving": REAL, "rules_searched": INT, "rule_file": TEXT}
    ),
    log=True,
)

OBSERVED = (ENVIRONMENTS, PROBLEMS, TRAJECTORIES, PROBES)
DERIVED = (RULES, GATES, GRADES, COVERAGE, RULE_METRICS, SELECTIONS, SEALS, HELD_OUT_REPLAYS, CERTIFICATES)
CATALOG = Catalog(OBSERVED + DERIVED, (Path(__file__).with_name("gates.sql"),))
