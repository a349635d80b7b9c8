"""Where the figures come from: stages, seals, held-out reads, certificates, versions and configuration."""

import platform
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import pyarrow as pa
import yaml

from unsettled.reports.document import Block, Section, Sheet, Widget
from unsettled.reports.views import Views
from unsettled.reports.words import counted

PACKAGES = (
    "unsettled",
    "duckdb",
    "pyarrow",
    "numpy",
    "ray",
    "math-verify",
    "sympy",
    "transformers",
    "matplotlib",
)
CALLS = "SELECT study, model, engine, simulated, count(*) AS calls FROM calls GROUP BY ALL ORDER BY ALL"
CERTIFICATES = """
SELECT certified_at, model, replace(outcome, '_', ' ') AS outcome, max_drop_pp, confidence, weighting,
       tested_on, problems, problems_needed, drop_pp, net_saving, rule_id
FROM certificates ORDER BY ALL
"""


def section(views: Views, stages: pa.Table, configuration: dict[str, Any]) -> Section:
    """`configuration` must have its credentials hidden already."""
    versions = {"python": platform.python_version()} | {name: version(name) for name in PACKAGES}
    blocks = [
        "The page is made from the store alone, so `unsettled report` makes it again with no model.",
        *_lock(views),
        Sheet("stages", "Stages", stages),
        Sheet("engines", "Model calls", views.table(CALLS)),
        Sheet(
            "traces",
            "Where the traces come from",
            views.table("SELECT DISTINCT model, benchmark, source, budget FROM environments ORDER BY ALL"),
        ),
        Sheet(
            "versions",
            "Versions that made this report",
            pa.table({"package": list(versions), "version": list(versions.values())}),
        ),
        Widget("configuration", yaml.safe_dump(configuration, sort_keys=False, default_flow_style=None)),
    ]
    return Section("provenance", "Provenance", blocks)


def _lock(views: Views) -> Iterator[Block]:
    seals = views.table(
        "SELECT seal, sealed_at, [e.key || ': ' || e.value FOR e IN map_entries(selected)] AS selected "
        "FROM seals ORDER BY sealed_at"
    )
    reads = views.table("FROM held_out_replays ORDER BY replayed_at")
    if len(seals):
        again = " A seal made after held-out data was read no longer makes that data a blind test."
        resealed = len(reads) and seals["sealed_at"][-1].as_py() > reads["replayed_at"][0].as_py()
        yield (
            f"This experiment has {counted(len(seals), 'seal')} and {counted(len(reads), 'read')} of "
            f"held-out data. All are listed, including those of earlier settings.{again if resealed else ''}"
        )
    yield Sheet("seals", "Seals", seals, folded=False)
    yield Sheet("held-out-reads", "Reads of held-out data", reads, folded=False)
    yield Sheet(
        "certificates",
        "Certificates",
        views.table(CERTIFICATES),
        "Every run of `certify`, whatever it found.",
        folded=False,
    )
    yield Sheet(
        "seal-hashes",
        "What each seal covers",
        views.table(
            "SELECT seal, unnest(map_keys(hashes)) AS part, unnest(map_values(hashes)) AS hash FROM seals "
            "ORDER BY sealed_at, part"
        ),
    )
