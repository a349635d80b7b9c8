"""The debate study's stored tables. docs/debate.md describes each column."""

from pathlib import Path

import pyarrow as pa

from unsettled.store.schema import Catalog, Table

TEXT, INT, REAL, FLAG = pa.string(), pa.int32(), pa.float64(), pa.bool_()
STAGE = "debate"
RUN = {"run_id": TEXT, "case_id": TEXT, "protocol": TEXT}

TURNS = Table(
    "debate_turns",
    pa.schema(
        RUN
        | {"role": TEXT, "round": INT, "step": INT, "opens_run": FLAG, "outcome": TEXT, "text": TEXT}
        | {"reasoning": TEXT, "answer": TEXT, "finish_reason": TEXT, "latency_ms": REAL, "spent_usd": REAL}
    ),
)
RUNS = Table(
    "debate_runs",
    pa.schema(RUN | {"state": TEXT, "answer": TEXT, "reference": TEXT, "correct": FLAG, "latency_ms": REAL}),
)
ASSUMED = Table("debate_assumed_spending", pa.schema({"case_id": TEXT, "usd": REAL}), log=True)
STARTS = Table("debate_starts", pa.schema({"case_id": TEXT}))  # under a cap: jobs that have begun; in no view

CATALOG = Catalog((TURNS, RUNS, ASSUMED), (Path(__file__).with_name("views.sql"),))
