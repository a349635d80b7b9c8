"""A scripted OpenAI-compatible chat server on loopback.

    with MockServer([Answer(status=429), Answer(hang=True), "not JSON", '{"a": 1}']) as server:
        configure(*server.overrides)

The script is a list, served in order with its last entry repeated, or a function of the request's body.
A token is a word, and `server.requests` holds every body.
"""

import json
import re
import select
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass(frozen=True)
class Answer:
    text: str = ""  # the reply or, with another status, the error's message
    status: int = 200
    headers: dict = field(default_factory=dict)
    delay_s: float = 0  # before the first byte
    token_s: float = 0
    hang: bool = False  # until the client gives up
    drop: bool = False  # close the connection before the reply's end
    raw: bytes | None = None  # the whole body, in place of a well-formed one
    reasoning: str = ""
    usage: dict | bool = True  # True counts words, False reports none, and a dict is sent as it is


class MockServer(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, script):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script, self.requests, self.authorizations = script, [], []
        self.disconnects = 0
        self.lock, self.closing = threading.Lock(), threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.overrides = ("engine=endpoint", f"engine.base_url={self.url}", "engine.retry.backoff_s=0.01")

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def answer(self, body, authorization):
        with self.lock:
            turn = len(self.requests)
            self.requests.append(body)
            self.authorizations.append(authorization)
            script = self.script
            answer = script(body) if callable(script) else script[min(turn, len(script) - 1)]
        return Answer(answer) if isinstance(answer, str) else answer


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answer = self.server.answer(body, self.headers["Authorization"])
        with suppress(ConnectionError):
            self.pause(answer.delay_s)
            while answer.hang and not self.server.closing.is_set():
                self.pause(0.05)
            streams = body.get("stream") and answer.status == 200
            self.send_response(answer.status)
            self.send_header("Content-Type", "text/event-stream" if streams else "application/json")
            for name, value in answer.headers.items():
                self.send_header(name, value)
            self.end_headers()
            if answer.raw is not None:
                self.wfile.write(answer.raw)
            elif answer.status != 200:
                self.wfile.write(json.dumps({"error": {"message": answer.text or "scripted"}}).encode())
            else:
                self.reply(body, answer)

    def reply(self, body, answer):
        words = re.findall(r"\s*\S+|\s+", answer.text)
        limit = body.get("max_completion_tokens") or body.get("max_tokens") or len(words)
        finish_reason, words = "length" if len(words) > limit else "stop", words[:limit]
        read = sum(len(message["content"].split()) for message in body["messages"])
        counted = {"prompt_tokens": read, "completion_tokens": len(words), "total_tokens": read + len(words)}
        usage = counted if answer.usage is True else answer.usage or None
        head = {"id": "mock", "created": int(time.time()), "model": body["model"]}
        if not body.get("stream"):
            self.pause(answer.token_s * len(words))
            message = {"role": "assistant", "content": "".join(words), "reasoning": answer.reasoning}
            choices = [{"index": 0, "message": message, "finish_reason": finish_reason}]
            whole = json.dumps(head | {"object": "chat.completion", "choices": choices, "usage": usage})
            self.wfile.write(whole[: 20 if answer.drop else None].encode())
            return

        def send(*choices, **more):
            chunk = head | {"object": "chat.completion.chunk", "choices": choices} | more
            self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

        send({"index": 0, "delta": {"role": "assistant", "reasoning": answer.reasoning}})
        for word in words:
            self.pause(answer.token_s)
            send({"index": 0, "delta": {"content": word}})
        if not answer.drop:
            send({"index": 0, "delta": {}, "finish_reason": finish_reason})
            if usage:
                send(usage=usage)
            self.wfile.write(b"data: [DONE]\n\n")

    def pause(self, seconds):
        if seconds and select.select([self.connection], [], [], seconds)[0]:
            with self.server.lock:
                self.server.disconnects += 1
            raise ConnectionError

    def log_message(self, *_):
        pass
