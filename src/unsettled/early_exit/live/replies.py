"""An exchange as OpenAI's chat completion, whole or as server-sent events."""

from contextlib import aclosing
from typing import Any

import msgspec
from starlette.types import Send

from unsettled.early_exit.live.chat import Refusal
from unsettled.early_exit.live.exchange import Exchange
from unsettled.early_exit.live.parts import Delta

EVENTS, JSON = b"text/event-stream", b"application/json"
encode = msgspec.json.encode


class Wire:
    """One HTTP response. Its head is held back until there is a body, so an early fault gets its status."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self.headers: dict[bytes, bytes] = {}
        self.status: int | None = None  # once it is sent
        self._kind = JSON

    async def write(self, body: bytes, kind: bytes, more: bool, status: int = 200) -> None:
        if self.status is None:
            self.status, self._kind = status, kind
            headers = self.headers | {b"content-type": kind, b"cache-control": b"no-store"}
            headers |= {b"x-accel-buffering": b"no"} if more else {b"content-length": b"%d" % len(body)}
            await self._send({"type": "http.response.start", "status": status, "headers": [*headers.items()]})
        await self._send({"type": "http.response.body", "body": body, "more_body": more})

    async def refuse(self, refusal: Refusal) -> None:
        if refusal.status == 429:
            self.headers[b"retry-after"] = b"1"
        body = b"\n\n" + _event(refusal.body) if self._kind.startswith(EVENTS) else encode(refusal.body)
        await self.write(body, JSON, False, refusal.status)


async def send_whole(wire: Wire, exchange: Exchange) -> None:
    async with aclosing(exchange.deltas()) as deltas:
        reasoning, content = zip(Delta(), *[delta async for delta in deltas], strict=True)
    message = {"role": "assistant", "content": ""} | _said(Delta("".join(reasoning), "".join(content)))
    message |= {"tool_calls": calls} if (calls := exchange.tool_calls.found) else {}
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": exchange.finish_reason}
    reply = _head(exchange, "chat.completion") | {"choices": [choice], "usage": exchange.usage()}
    await wire.write(encode(reply), JSON, more=False)


async def send_stream(wire: Wire, exchange: Exchange, with_usage: bool) -> None:
    head = _head(exchange, "chat.completion.chunk")

    def chunk(said: dict[str, Any], finish_reason: str | None = None) -> bytes:
        return _event(head | {"choices": [{"index": 0, "delta": said, "finish_reason": finish_reason}]})

    opening = chunk({"role": "assistant", "content": ""})
    async with aclosing(exchange.deltas()) as deltas:
        async for delta in deltas:
            if body := opening + (chunk(_said(delta)) if any(delta) else b""):
                opening = b""
                await wire.write(body, EVENTS, more=True)
    usage = _event(head | {"choices": [], "usage": exchange.usage()}) if with_usage else b""
    calls = [call | {"index": index} for index, call in enumerate(exchange.tool_calls.found)]
    closing = chunk({"tool_calls": calls} if calls else {}, exchange.finish_reason)
    await wire.write(closing + usage + b"data: [DONE]\n\n", EVENTS, more=False)


def _head(exchange: Exchange, kind: str) -> dict[str, Any]:
    served = exchange.served
    created = int(served.started_at.timestamp())
    return {"id": served.request_id, "object": kind, "created": created, "model": served.model}


def _said(delta: Delta) -> dict[str, Any]:
    """Clients read reasoning under vLLM's name for it, or under DeepSeek's."""
    said = {"reasoning": delta.reasoning, "reasoning_content": delta.reasoning, "content": delta.content}
    return {name: text for name, text in said.items() if text}


def _event(value: object) -> bytes:
    return b"data: " + encode(value) + b"\n\n"
