"""The early-exit study's stored tables. docs/tables.md describes each column."""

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

CATALOG = Catalog((ENVIRONMENTS, PROBLEMS, TRAJECTORIES, PROBES))
