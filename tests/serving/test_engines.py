"""In front of a server that speaks as vLLM does, of the real small model, and of real vLLM."""

import asyncio
import json
import os
import re
import signal
import socket
import sys
from contextlib import asynccontextmanager
from dataclasses import replace

import httpx2
import openai
import pytest
import uvicorn
from serving.rig import (
    AGREE,
    ASK,
    TOOLS,
    config_for,
    endpoint,
    plain_tokenizer,
    replayed,
    streamed,
    until,
    whole,
    write_rule,
)
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from support.scripted import SMOLLM2
from support.vllm import OVERRIDES, needs_vllm, vllm_server

import unsettled
from unsettled.early_exit.certification import rule_file

pytestmark = pytest.mark.anyio
RELAYED = (
    b'data: {"choices": [{"delta": {"tool_calls": []}}]}\n\ndata: {"usage": {"completion_tokens": 9}}\n\n'
)
WITHOUT_TORCH = """
import sys
sys.modules.update(torch=None, vllm=None, ray=None)
from unsettled.cli.main import main
sys.exit(main())
"""


class Upstream:
    """Counts to 2,000 slowly, answers 7 to any probe, and gives RELAYED to any chat."""

    def __init__(self):
        self.chats, self.running, self.status, self.breaks_at = [], 0, 200, None

    async def completions(self, http):
        body = await http.json()
        if body["model"] != SMOLLM2 or self.status != 200:
            return JSONResponse({"error": {"message": "no such model"}}, 404)
        text = "7}" if body.get("logprobs") else " one" * 2000
        ids = plain_tokenizer().backend_tokenizer.encode(text).ids[: body["max_tokens"]]
        return StreamingResponse(self.tokens(ids), media_type="text/event-stream")

    async def tokens(self, ids):
        self.running += 1
        try:
            for count, token in enumerate(ids[: self.breaks_at], 1):
                await asyncio.sleep(0.005)
                top = {"top_logprobs": [{f"token_id:{token}": -0.1}]}
                choice = {
                    "token_ids": [token],
                    "logprobs": top,
                    "finish_reason": "length" if count == len(ids) else None,
                }
                yield f"data: {json.dumps({'choices': [choice]})}\n\n"
        finally:
            self.running -= 1

    async def chat(self, http):
        self.chats.append((await http.body(), http.headers.get("authorization")))
        if "top_k" in await http.json():
            return StreamingResponse(self.tokens([1] * 5000), media_type="text/event-stream")
        return Response(RELAYED, self.status, media_type="text/event-stream")

    @asynccontextmanager
    async def overrides(self):
        routes = [
            Route("/v1/completions", self.completions, methods=["POST"]),
            Route("/v1/chat/completions", self.chat, methods=["POST"]),
            Route("/v1/models", lambda _: Response(status_code=self.status)),
        ]
        server = uvicorn.Server(uvicorn.Config(Starlette(routes=routes), log_config=None, lifespan="off"))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            serving = asyncio.create_task(server.serve([listener]))
            try:
                yield behind(f"http://127.0.0.1:{listener.getsockname()[1]}/v1")
            finally:
                server.should_exit = True
                await serving


def behind(url):
    return "engine=endpoint", "engine.server=vllm", f"engine.base_url={url}"


async def test_the_command_needs_no_torch_vllm_or_ray_and_stores_its_records_on_sigterm(tmp_path):
    async with (upstream := Upstream()).overrides() as overrides:
        words = [
            "serve",
            write_rule(tmp_path, AGREE),
            *overrides,
            "serve.port=0",
            f"storage.root={tmp_path}/store",
        ]
        command = await asyncio.create_subprocess_exec(
            sys.executable, "-c", WITHOUT_TORCH, *words, stderr=asyncio.subprocess.PIPE, env=os.environ
        )
        try:
            said = (await command.stderr.readuntil(b"/v1\n")).decode()
            async with openai.AsyncOpenAI(base_url=re.search(r"http\S+", said)[0], api_key="none") as client:
                asking = asyncio.create_task(whole(client))
                await until(lambda: upstream.running)
                command.send_signal(signal.SIGTERM)
                assert (await asking)[1].endswith("\\boxed{7}")
            assert await command.wait() == 0
        finally:
            if command.returncode is None:
                command.kill()
        await until(lambda: not upstream.running)
    assert unsettled.sql(config_for(tmp_path), "SELECT outcome FROM served").to_pylist() == [
        {"outcome": "stopped"}
    ]


async def test_what_the_rule_cannot_serve_passes_through_untouched(tmp_path, monkeypatch):
    monkeypatch.setenv("UPSTREAM_KEY", "theirs")
    bodies = [
        json.dumps(ASK | fields, indent=3).encode()
        for fields in ({"tools": TOOLS}, {"response_format": {"type": "json_object"}}, {"n": 2})
    ]
    headers = {"content-type": "application/json", "authorization": "Bearer ours"}
    async with (upstream := Upstream()).overrides() as overrides, httpx2.AsyncClient(trust_env=False) as http:
        config = config_for(tmp_path, model={}, base=(*overrides, "engine.api_key_env=UPSTREAM_KEY"))
        async with endpoint(config, write_rule(tmp_path, AGREE)) as client:
            url, health = client.base_url.join("chat/completions"), client.base_url.join("/health")
            replies = [await http.post(url, content=body, headers=headers) for body in bodies]
            assert {(r.content, r.headers["x-early-exit"]) for r in replies} == {(RELAYED, "pass")}
            assert upstream.chats == [(body, "Bearer theirs") for body in bodies]

            async with http.stream("POST", url, json=ASK | {"top_k": 20}):
                assert upstream.running == 1
            await until(lambda: not upstream.running)

            upstream.breaks_at = 4
            with pytest.raises(openai.APIError, match="ended before the reply did"):
                await streamed(client)

            assert (await http.get(health)).status_code == 200
            for upstream.status, told in ((422, 422), (401, 502)):
                assert (await http.post(url, content=bodies[0], headers=headers)).status_code == told
            assert (await http.get(health)).status_code == 503
        with pytest.raises(unsettled.InputError, match="no such model"):
            async with endpoint(config, write_rule(tmp_path, AGREE)):
                pass
    calls = "SELECT sum(output_tokens)::INT AS tokens FROM calls WHERE role = 'relay' AND outcome = 'ok'"
    assert unsettled.sql(config, calls).to_pylist() == [{"tokens": 27}]


@pytest.fixture(
    params=[
        "transformers",
        pytest.param("vllm-server", marks=[pytest.mark.vllm, needs_vllm]),
        pytest.param("vllm", marks=[pytest.mark.vllm, needs_vllm]),
    ]
)
def real(request):
    if request.param == "vllm-server":
        with vllm_server("--enable-auto-tool-choice", "--tool-call-parser", "hermes") as url:
            yield behind(url)
    else:
        yield OVERRIDES if request.param == "vllm" else ()


async def test_the_official_client_on_the_real_small_model(real, tmp_path, monkeypatch):
    """The model writes a story, and the rule cuts in at the first probe that gives an answer."""
    path = write_rule(tmp_path, {"family": "budget", "schedule": "every_8", "after": 8})
    file = rule_file.read(path)
    probe = replace(
        file.probes.answer, max_tokens=6, sampling=replace(file.probes.answer.sampling, temperature=0)
    )
    probe = replace(probe, suffix="\n\n1 + 1 = \\boxed{2}\n3 + 4 = \\boxed{")
    path.write_bytes(replace(file, probes=replace(file.probes, answer=probe)).encode())
    story = {"messages": [{"role": "user", "content": "Tell a long story about a cat."}], "temperature": 0}
    schema = {
        "type": "object",
        "properties": {"sum": {"enum": [7]}},
        "required": ["sum"],
        "additionalProperties": False,
    }
    config = config_for(tmp_path, model={}, base=real, audit=0.5)
    async with endpoint(config, path) as client:
        monkeypatch.setattr("unsettled.early_exit.live.service.random.random", lambda: 1)
        replies = await asyncio.gather(*(ask(client, max_tokens=120, **story) for ask in (whole, streamed)))
        for _, content, finish_reason, usage in replies:
            assert (
                re.search(r"\w\W*\n\n\*\*Final Answer\*\*\n\\boxed\{.+\}$", content)
                and finish_reason == "stop"
            )
            assert usage.early_exit["stop_position"] < usage.completion_tokens < 120

        wanted = {"type": "json_schema", "json_schema": {"name": "sum", "schema": schema}}
        assert json.loads((await whole(client, response_format=wanted, max_tokens=40, temperature=0))[1]) == {
            "sum": 7
        }
        called = await client.chat.completions.with_raw_response.create(**ASK, tools=TOOLS, max_tokens=8)
        assert called.headers["x-early-exit"] == "pass" and called.parse().choices

        monkeypatch.setattr("unsettled.early_exit.live.service.random.random", lambda: 0)
        _, content, finish_reason, _ = await streamed(client, max_tokens=20, **story)
        assert finish_reason == "length" and "boxed" not in content
    (audited,) = unsettled.sql(config, "FROM served WHERE mode = 'audit'").to_pylist()
    position, charged, _ = replayed(config, file.rule())[audited["trajectory_id"]]
    assert position and (audited["stop_position"], audited["rule_tokens"]) == (position, charged)
