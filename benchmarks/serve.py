"""Tokens and wall time with and without a rule, through `unsettled serve` in front of a paced mock of vLLM.

The mock gives every stream one token at each tick, however many streams there are, so a probe costs it
nothing. On a busy GPU probes compete with generation: the figures are the endpoint's share alone.
"""

import asyncio
import json
import multiprocessing
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import fmean
from urllib.parse import urlsplit

import psutil

import unsettled
from benchmarks.harness import Figure
from unsettled.early_exit.certification.rule_file import Data, RuleFile
from unsettled.early_exit.rules.grid import expand
from unsettled.early_exit.settings import RuleSettings, Schedule
from unsettled.engines.tokenizer import load_tokenizer

STREAMS, TOKEN_S = 64, 0.025
TOKENS, SETTLES_AT = 1024, 384  # a trajectory's length, and where the answers of one that settles agree
GRID = {"family": "consensus", "schedule": "every_64", "validity": "nonempty", "window_size": 3}
GRID |= {"share": 1.0, "certainty": False}
SCHEDULES = {"every_64": Schedule(("dense",), 128, 64)}


class Mock:
    """Plain sockets, so that it and the client leave the processor to the endpoint."""

    def __init__(self, encode) -> None:
        (self.word,), (self.settling,) = encode(" more"), encode(" easy")
        self.answers = [encode(f"{digit}}} \\]") for digit in range(10)]
        self.streams = {}

    async def run(self, listener: socket.socket) -> None:
        await asyncio.start_server(self.answer, sock=listener, backlog=1024)
        due = time.monotonic()
        while True:
            await asyncio.sleep((due := due + TOKEN_S) - time.monotonic())
            for writer, events in list(self.streams.items()):
                if writer.is_closing() or (event := next(events, None)) is None:
                    del self.streams[writer]
                else:
                    writer.write(event)

    async def answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                body = json.loads(await reader.readexactly(int(re.search(rb"(?i)length: (\d+)", head)[1])))
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n")
                writer.write(b"Transfer-Encoding: chunked\r\n\r\n")
                self.streams[writer] = self.events(body)
        writer.close()

    def events(self, body: dict) -> Iterator[bytes]:
        prompt, ids = body.get("prompt", []), [self.word] * TOKENS
        if body.get("logprobs"):
            position = prompt.count(self.word)
            settled = self.settling in prompt and position >= SETTLES_AT
            ids = self.answers[0 if settled else 1 + position // 64 % 9]
        ids = ids[: body.get("max_tokens")]
        head = {
            "id": "cmpl-0123456789abcdef",
            "object": "text_completion",
            "created": 0,
            "model": body["model"],
        }
        for count, token in enumerate(ids, 1):
            choice = {"index": 0, "text": " more", "token_ids": [token], "logprobs": None}
            choice["finish_reason"] = "length" if count == len(ids) else None
            if body.get("logprobs"):
                top = {f"token_id:{rank}": -9.0 for rank in range(19)} | {f"token_id:{token}": -0.1}
                choice["logprobs"] = {"top_logprobs": [top]}
            text = f"data: {json.dumps(head | {'choices': [choice]})}\n\n"
            if count == len(ids):
                usage = {"prompt_tokens": len(prompt), "completion_tokens": count}
                text += f"data: {json.dumps(head | {'choices': [], 'usage': usage})}\n\ndata: [DONE]\n\n"
            yield b"%x\r\n%s\r\n%s" % (len(text), text.encode(), b"0\r\n\r\n" * (count == len(ids)))


async def ask(url: str, model: str, question: str) -> tuple[float, int]:
    """The seconds that a streamed reply takes, and the tokens that its usage reports."""
    started, address = time.perf_counter(), urlsplit(url)
    fields = {"model": model, "messages": [{"role": "user", "content": question}], "stream": True}
    body = json.dumps(fields | {"stream_options": {"include_usage": True}}).encode()
    reader, writer = await asyncio.open_connection(address.hostname, address.port, limit=1 << 24)
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: {address.netloc}\r\nContent-Length: {len(body)}\r\n"
    writer.write(f"{head}Content-Type: application/json\r\n\r\n".encode() + body)
    reply = await asyncio.wait_for(reader.readuntil(b"data: [DONE]"), 10 * TOKENS * TOKEN_S)
    writer.close()
    return time.perf_counter() - started, int(re.findall(rb'"completion_tokens": ?(\d+)', reply)[-1])


def load(url: str, model: str, question: str) -> tuple[float, float]:
    """Mean seconds and tokens of STREAMS requests that all arrive at once."""

    async def together() -> list[tuple[float, int]]:
        return await asyncio.gather(*(ask(url, model, question) for _ in range(STREAMS)))

    seconds, tokens = zip(*asyncio.run(together()), strict=True)
    return fmean(seconds), fmean(tokens)


@contextmanager
def mock_engine(encode) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        mock = multiprocessing.get_context("fork").Process(
            target=lambda: asyncio.run(Mock(encode).run(listener))
        )
        mock.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        finally:
            mock.kill()


@contextmanager
def endpoint(config, model: str, upstream: str) -> Iterator[tuple[str, psutil.Process]]:
    (rule,) = expand(RuleSettings(SCHEDULES, {"rule": GRID}))
    rest = {"consensus": ""}, "any", config.collect.probes, Data("benchmark", "", (), {}, "")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rule.json")
        path.write_bytes(RuleFile(1, rule.id, model, None, rule.grid(), SCHEDULES, *rest).encode())
        words = ["engine=endpoint", "engine.server=vllm", f"engine.base_url={upstream}", "serve.port=0"]
        words += ["serve.api_key_env=UNSETTLED_NO_KEY", f"storage.root={folder}"]
        command = [sys.executable, "-m", "unsettled", "serve", path, *words]
        with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                yield next(line for line in server.stderr if line.startswith("Serving")).split()[-1], server
            finally:
                server.terminate()


def measure() -> Iterator[Figure]:
    config = unsettled.configure()
    (model,) = config.models.values()
    with (
        mock_engine(load_tokenizer(model).encode) as upstream,
        endpoint(config, model.id, upstream) as (url, server),
    ):
        plain_s, plain_tokens = load(upstream, model.id, "This is hard.")
        before_s = sum(server.cpu_times()[:2])
        unstopped_s, unstopped_tokens = load(url, model.id, "This is hard.")
        cpu_s = sum(server.cpu_times()[:2]) - before_s
        stopped_s, stopped_tokens = load(url, model.id, "This is easy.")
    direct, name = "the paced mock, asked directly", f"Serve, {STREAMS} streams"
    yield Figure(f"{name}, never stopped: time", unstopped_s, plain_s, "s", direct, "under 5% more")
    yield Figure(f"{name}, never stopped: tokens", unstopped_tokens, plain_tokens, "tokens", direct, "none")
    yield Figure(f"{name}, stopped: time", stopped_s, plain_s, "s", direct, "none")
    yield Figure(f"{name}, stopped: tokens", stopped_tokens, plain_tokens, "tokens", direct, "none")
    time_saved, tokens_saved = 100 * (1 - stopped_s / plain_s), 100 * (1 - stopped_tokens / plain_tokens)
    saved = "the share of tokens saved, net of probes and overshoot"
    yield Figure(f"{name}, stopped: time saved", time_saved, tokens_saved, "%", saved, "at least 80% of it")
    cpu_us, pace_us = cpu_s / (STREAMS * unstopped_tokens) * 1e6, TOKEN_S / STREAMS * 1e6
    yield Figure(f"{name}: CPU per token", cpu_us, pace_us, "µs", "the time between two tokens", "less")
