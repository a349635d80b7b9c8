"""One row for each request served. docs/serve.md describes each column."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from secrets import token_hex
from typing import Literal

import pyarrow as pa

from unsettled.early_exit.tables import FLAG, INT, LONG, REAL, TEXT
from unsettled.store.schema import Catalog, Table

Mode = Literal["enforce", "shadow", "audit", "pass"]
Outcome = Literal["stopped", "completed", "probe_failed", "cancelled", "error"]

SERVED = Table(
    "served",
    pa.schema(
        {"request_id": TEXT, "started_at": pa.timestamp("us", "UTC"), "model": TEXT, "rule_id": TEXT}
        | {"mode": TEXT, "outcome": TEXT, "stop_position": INT, "overtaken": FLAG}
        | dict.fromkeys(("prompt_tokens", "main_tokens", "overshoot_tokens"), LONG)
        | dict.fromkeys(("probe_tokens", "probe_prompt_tokens", "rule_tokens"), LONG)
        | {"same_answer": FLAG, "latency_ms": REAL, "trajectory_id": TEXT}
    ),
    log=True,
)
CATALOG = Catalog((SERVED,))


@dataclass
class Served:
    """A row of `served`, filled in as the request goes. It holds nothing that a user or the model wrote."""

    model: str
    rule_id: str
    mode: Mode
    request_id: str = field(default_factory=lambda: f"chatcmpl-{token_hex(16)}")
    started_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    outcome: Outcome = "cancelled"  # unless it comes to an end
    stop_position: int | None = None
    overtaken: bool = False
    prompt_tokens: int | None = None
    main_tokens: int | None = None
    overshoot_tokens: int = 0
    probe_tokens: int = 0
    probe_prompt_tokens: int = 0
    rule_tokens: int | None = None
    same_answer: bool | None = None
    latency_ms: float | None = None
    trajectory_id: str | None = None
