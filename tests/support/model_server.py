"""Serves a real engine on loopback as vLLM would, so that the endpoint engines meet a real model."""

import asyncio
import json
import socket
from contextlib import aclosing, asynccontextmanager

import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

from unsettled.engines.interface import EngineError, Request


@asynccontextmanager
async def model_server(engine):
    """Gives the base URL."""

    async def completions(http):
        body = await http.json()
        schema = body.get("structured_outputs", {}).get("json")
        request = _request(body, body["prompt"], body["max_tokens"], schema)
        return _events(_tokens(engine, request))

    async def chat(http):
        body = await http.json()
        schema = body.get("response_format", {}).get("json_schema", {}).get("schema")
        request = _request(body, body["messages"], body["max_completion_tokens"], schema)
        if body.get("stream"):
            return _events(_said(piece, "delta") async for piece in engine.stream(request))
        try:
            return JSONResponse(_said(await engine.generate(request), "message"))
        except EngineError:
            return JSONResponse({"error": {"message": "This model's maximum context length is less"}}, 400)

    routes = {"/v1/completions": completions, "/v1/chat/completions": chat}
    app = Starlette(routes=[Route(path, handler, methods=["POST"]) for path, handler in routes.items()])
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        finally:
            server.should_exit = True
            await serving


def _request(body, prompt, max_tokens, schema):
    sampling = body["temperature"], body["top_p"], body["seed"], tuple(body.get("stop", ()))
    return Request(prompt, max_tokens, *sampling, schema=schema, logprobs="logprobs" in body)


async def _tokens(engine, request):
    """Of the 20 likeliest tokens, only the likeliest one's probability is real, and no id but the chosen."""
    async with aclosing(engine.decode(request.prompt, request)) as steps:
        async for step in steps:
            choice = {"token_ids": [token.id for token in step.tokens], "finish_reason": step.finish_reason}
            if request.logprobs:
                choice["logprobs"] = {"top_logprobs": [_top(token) for token in step.tokens]}
            yield {"choices": [choice]}
    yield {"choices": [], "usage": _usage(step.usage)}


def _top(token):
    top = {f"token_id:{10**6 + rank}": -50.0 for rank in range(20)} | {f"token_id:{token.id}": token.logprob}
    return top | ({f"token_id:{10**6}": token.top_logprob} if token.top_logprob > token.logprob else {})


def _said(piece, field):
    stopped = piece.finish_reason == "stop_string"
    choice = {field: {"content": piece.text}, "finish_reason": "stop" if stopped else piece.finish_reason}
    return {"choices": [choice | {"stop_reason": "" if stopped else None}], "usage": _usage(piece.usage)}


def _usage(usage):
    counts = {"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens}
    return counts | {"prompt_tokens_details": {"cached_tokens": usage.cached_tokens}}


def _events(chunks):
    lines = (f"data: {json.dumps(chunk)}\n\n" async for chunk in chunks)
    return StreamingResponse(lines, media_type="text/event-stream")
