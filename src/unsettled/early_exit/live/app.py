"""The HTTP surface: routes, the key, the limits, and noticing that a client has gone."""

import asyncio
import hmac
import ipaddress
import logging
import time
from collections.abc import Awaitable
from contextlib import suppress

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from unsettled.early_exit.live.chat import Refusal
from unsettled.early_exit.live.replies import Wire
from unsettled.early_exit.live.service import Service

log = logging.getLogger(__name__)

BODY_WITHIN_S = 30


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


def build_app(service: Service, key: str | None) -> Starlette:
    policy, created = service.policy, int(time.time())
    card = {"id": policy.model.id, "object": "model", "created": created, "owned_by": "unsettled"}
    card |= {"max_model_len": policy.model.context_tokens}
    card |= {"rule_id": policy.rule.id, "certified": bool(policy.certificate)}

    async def models(request: Request) -> Response:
        _admit(request, key)
        if request.path_params.get("name", card["id"]) != card["id"]:
            raise Refusal(404, f"This endpoint serves only {card['id']}.", "model_not_found")
        return JSONResponse(card if request.path_params else {"object": "list", "data": [card]})

    async def health(_: Request) -> Response:
        healthy = await service.healthy()
        return JSONResponse({"status": "ok" if healthy else "engine unavailable"}, 200 if healthy else 503)

    async def metrics(request: Request) -> Response:
        _admit(request, key)
        return Response(generate_latest(service.journal.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def refuse(_: Request, error: Exception) -> Response:
        refusal = Refusal(error.status_code, error.detail) if isinstance(error, HTTPException) else error
        assert isinstance(refusal, Refusal)
        return JSONResponse(refusal.body, refusal.status)

    routes = [
        Route("/v1/chat/completions", Completions(service, key), methods=["POST"]),
        Route("/v1/models", models),
        Route("/v1/models/{name:path}", models),
        Route("/health", health),
        Route("/metrics", metrics),
    ]
    return Starlette(routes=routes, exception_handlers={Refusal: refuse, HTTPException: refuse})


class Completions:
    """Plain ASGI, so that a disconnect cancels a whole reply as it does a streamed one."""

    def __init__(self, service: Service, key: str | None) -> None:
        self._service, self._key, self._open = service, key, 0
        service.journal.metrics.open.set_function(lambda: self._open)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        wire = Wire(send)
        try:
            await self._handle(Request(scope, receive), wire)
        except ClientDisconnect:
            pass
        except Exception as error:
            if not isinstance(error, Refusal):
                log.exception("A request failed")
            refusal = (
                error if isinstance(error, Refusal) else Refusal(500, "The endpoint's log has the cause.")
            )
            self._service.journal.metrics.refused.labels(refusal.status).inc()
            await wire.refuse(refusal)

    async def _handle(self, request: Request, wire: Wire) -> None:
        settings = self._service.settings
        _admit(request, self._key)
        # A web page cannot send this type to another origin unasked.
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise Refusal(415, "Send the request with Content-Type: application/json.")
        if self._open >= settings.max_requests:
            raise Refusal(429, f"All {settings.max_requests} places are taken. Try again.", "overloaded")
        self._open += 1
        try:
            body = await _read(request, settings.max_body_bytes)
            await _while_connected(request, self._service.answer(wire, body))
        finally:
            self._open -= 1


def _admit(request: Request, key: str | None) -> None:
    if key is None:
        # A web page can reach loopback through a name of its own that it points there.
        host = request.headers.get("host", "localhost")
        if not is_loopback(host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]):
            raise Refusal(
                403, "Without a key, this endpoint answers only to localhost or a loopback address."
            )
        return
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), key.encode()):
        raise Refusal(401, "Send this endpoint's key as Authorization: Bearer KEY.", "invalid_api_key")


async def _read(request: Request, most_bytes: int) -> bytes:
    too_large = Refusal(413, f"A request may have {most_bytes:,} bytes at most.", "request_too_large")
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_WITHIN_S):
            async for part in request.stream():
                body += part
                if len(body) > most_bytes:
                    raise too_large
    except TimeoutError:
        raise Refusal(408, f"The request did not arrive within {BODY_WITHIN_S} s.") from None
    return bytes(body)


async def _while_connected(request: Request, work: Awaitable[None]) -> None:
    working = asyncio.ensure_future(work)
    gone = asyncio.ensure_future(request.receive())  # after the body, only the disconnect is left to come
    try:
        await asyncio.wait([working, gone], return_when=asyncio.FIRST_COMPLETED)
    finally:
        gone.cancel()
        working.cancel()
        await asyncio.wait([working])
    if not working.cancelled():
        working.result()
