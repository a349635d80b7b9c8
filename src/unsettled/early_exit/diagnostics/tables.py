"""What `diagnose` stores. docs/diagnostics.md describes each column."""

from pathlib import Path

import pyarrow as pa

from unsettled.early_exit.tables import FLAG, INT, LONG, PLACE, REAL, TEXT
from unsettled.store.schema import Catalog, Table

TRAJECTORY = {"trajectory_id": TEXT} | PLACE | {"problem_id": LONG}
FIGURES = ("drop_pp", "net_saving", "gross_saving")

DIAGNOSED_RULES = Table(
    "diagnosed_rules",
    pa.schema(
        {"rule_id": TEXT, "role": TEXT, "headline": FLAG, "gate": TEXT, "family": TEXT, "window_size": INT}
        | {"banks": pa.list_(TEXT)}
    ),
)
BASELINES = Table(
    "baselines",
    pa.schema(TRAJECTORY | {"tokens": INT, "finished": FLAG, "final_answer": TEXT, "correct": FLAG}),
)
RULE_STOPS = Table(
    "rule_stops",
    pa.schema(
        {"rule_id": TEXT}
        | TRAJECTORY
        | {"position": INT, "answer": TEXT, "correct": FLAG, "baseline_correct": FLAG, "terminal": FLAG}
        | dict.fromkeys(("main_tokens", "probe_tokens", "baseline_tokens"), INT)
    ),
)
RULE_INTERVALS = Table(
    "rule_intervals",
    pa.schema(
        {"rule_id": TEXT, "scope": TEXT, "problems": INT}
        | {f"{figure}{end}": REAL for figure in (*FIGURES, "pooled_drop_pp") for end in ("", "_low", "_high")}
    ),
)
RULE_VARIANTS = Table(
    "rule_variants",
    pa.schema(
        {"rule_id": TEXT, "scope": TEXT, "variant": TEXT, "budget_share": REAL, "baseline_accuracy": REAL}
        | dict.fromkeys((*FIGURES, "positive_share"), REAL)
    ),
)
CHANCES = Table(
    "chances", pa.schema({"trajectory_id": TEXT, "family": TEXT, "schedule": TEXT, "chances": INT})
)
ERROR_LABELS = Table("error_labels", pa.schema(dict.fromkeys(("source", "sheet", "item", "label"), TEXT)))

CATALOG = Catalog(
    (DIAGNOSED_RULES, BASELINES, RULE_STOPS, RULE_INTERVALS, RULE_VARIANTS, CHANCES, ERROR_LABELS),
    tuple(Path(__file__).with_name(name) for name in ("trajectories.sql", "comparisons.sql", "taxonomy.sql")),
)
