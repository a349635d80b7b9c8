"""The call ledger: one row per attempt, whatever became of it. docs/engines.md describes each column."""

import asyncio
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import pyarrow as pa

from unsettled.engines.interface import FinishReason, Outcome, Usage
from unsettled.store.schema import Catalog, Table
from unsettled.store.store import Store

TEXT, INT, LONG = pa.string(), pa.int32(), pa.int64()
CALLS = Table(
    "calls",
    pa.schema(
        {"call_id": TEXT, "study": TEXT, "run_id": TEXT, "case_id": TEXT, "variant": TEXT, "role": TEXT}
        | {"round": INT, "attempt": INT, "model": TEXT, "engine": TEXT, "simulated": pa.bool_()}
        | {"outcome": TEXT, "error": TEXT, "finish_reason": TEXT}
        | {"input_tokens": LONG, "cached_tokens": LONG, "cache_write_tokens": LONG, "output_tokens": LONG}
        | {"started_at": pa.timestamp("us", "UTC"), "latency_ms": pa.float64()}
    ),
    log=True,
)
CATALOG = Catalog((CALLS,))
FLUSH_AFTER_S = 5.0  # the most that a killed process loses


@dataclass(frozen=True)
class Tag:
    """What a call is for."""

    study: str
    run_id: str  # the trajectory, team or debate
    role: str
    round: int | None = None
    case_id: str | None = None  # the problem, task or case
    variant: str | None = None  # the arm of the study


@dataclass(frozen=True)
class Attempt:
    call_id: str
    tag: Tag
    attempt: int  # from 1
    model: str
    engine: str
    simulated: bool
    outcome: Outcome
    error: str | None
    finish_reason: FinishReason | None
    usage: Usage
    started_at: datetime
    latency_ms: float

    def row(self) -> dict[str, Any]:
        values = vars(self) | vars(self.tag) | vars(self.usage)
        return {name: values[name] for name in CALLS.schema.names}


class Ledger:
    """Gathers attempts and appends them to the store in batches, off the event loop."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._waiting: list[Attempt] = []
        self._writing = asyncio.Lock()
        self._timer: asyncio.Task[None] | None = None

    def record(self, attempt: Attempt) -> None:
        self._waiting.append(attempt)
        if self._timer is None:
            self._timer = asyncio.create_task(self._flush_later())

    async def flush(self) -> None:
        """When this returns, everything recorded before it is stored."""
        await asyncio.shield(self._append())

    async def _append(self) -> None:
        async with self._writing:
            if batch := self._waiting[:]:
                rows = CALLS.from_rows(attempt.row() for attempt in batch)
                await asyncio.to_thread(self.store.append, CALLS, rows)
                del self._waiting[: len(batch)]  # only now, so that a failed write is tried again

    async def _flush_later(self) -> None:
        try:
            await asyncio.sleep(FLUSH_AFTER_S)
        finally:
            self._timer = None
        await self.flush()
