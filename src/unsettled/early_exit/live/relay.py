"""Hands a request to the server's own chat endpoint, and its reply back, byte for byte."""

import json
import os
import time
from contextlib import suppress

import httpx2
import msgspec

from unsettled.early_exit.live.chat import Refusal
from unsettled.early_exit.live.replies import Wire
from unsettled.early_exit.live.tables import Served
from unsettled.engines.client import CONNECT_WITHIN_S, ReportedUsage
from unsettled.engines.interface import Outcome, Usage
from unsettled.engines.ledger import Attempt, Ledger, Tag
from unsettled.engines.vllm import VllmEndpoint

HEALTHY_WITHIN_S = 3
USAGE_WITHIN_BYTES = 4096  # of a reply's end
_OUTCOMES: dict[str, Outcome] = {"completed": "ok", "cancelled": "cancelled"}


class Relay:
    """It sends the engine's key, and none of the client's headers."""

    def __init__(self, engine: VllmEndpoint, ledger: Ledger) -> None:
        self._engine, self._ledger, client = engine.name, ledger, engine.client
        key = {"authorization": f"Bearer {os.environ[client.variable].strip()}"} if client.variable else {}
        self._http = httpx2.AsyncClient(
            base_url=str(client.url),
            headers={"content-type": "application/json"} | key,
            timeout=httpx2.Timeout(None, connect=CONNECT_WITHIN_S),
            limits=httpx2.Limits(max_connections=None),
        )

    async def forward(self, wire: Wire, body: bytes, served: Served) -> None:
        started, tail = time.perf_counter(), b""
        try:
            async with self._http.stream("POST", "chat/completions", content=body) as reply:
                if reply.status_code in (401, 403):  # its own words may quote part of the key
                    served.outcome = "error"
                    raise Refusal(502, "The model's server refused this endpoint's key.")
                kind = reply.headers.get("content-type", "application/json").encode()
                async for part in reply.aiter_bytes():
                    tail = (tail + part)[-USAGE_WITHIN_BYTES:]
                    await wire.write(part, kind, True, reply.status_code)
            served.outcome = "completed" if reply.is_success else "error"
            await wire.write(b"", kind, False, reply.status_code)
        except httpx2.HTTPError as error:
            served.outcome = "error"
            raise Refusal(502, f"No usable reply from the model's server: {type(error).__name__}") from None
        finally:
            self._account(served, _usage(tail), (time.perf_counter() - started) * 1000)

    async def healthy(self) -> bool:
        try:
            return (await self._http.get("models", timeout=HEALTHY_WITHIN_S)).is_success
        except httpx2.HTTPError:
            return False

    async def close(self) -> None:
        await self._http.aclose()

    def _account(self, served: Served, usage: Usage, latency_ms: float) -> None:
        served.prompt_tokens, served.main_tokens = usage.input_tokens, usage.output_tokens
        attempt = Attempt(
            call_id=served.request_id,
            tag=Tag("serve", served.request_id, "relay", case_id=served.request_id),
            attempt=1,
            model=served.model,
            engine=self._engine,
            simulated=False,
            outcome=_OUTCOMES.get(served.outcome, "error"),
            error=None,
            finish_reason=None,
            usage=usage,
            started_at=served.started_at,
            latency_ms=latency_ms,
        )
        self._ledger.record(attempt)


def _usage(tail: bytes) -> Usage:
    """A whole reply and a streamed one both end on their usage, if they report any."""
    _, found, rest = tail.rpartition(b'"usage":')
    with suppress(ValueError, RecursionError, msgspec.ValidationError):
        reported, _ = json.JSONDecoder().raw_decode(rest.decode(errors="replace").lstrip() if found else "")
        return msgspec.convert(reported, ReportedUsage).usage()
    return Usage()
