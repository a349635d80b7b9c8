"""The CPU build of vLLM on the small model, for tests marked `vllm`."""

import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from importlib.util import find_spec

import httpx2
import pytest
from support.scripted import SMOLLM2

OVERRIDES = (
    "engine=vllm",
    "engine.device=cpu",
    "engine.block_size=32",
    "+engine.arguments.enforce_eager=true",
)
READY_WITHIN_S = 300
needs_vllm = pytest.mark.skipif(not find_spec("vllm"), reason="run by `make test-vllm`")


@contextmanager
def vllm_server(*arguments):
    """Stock vLLM's own server, on loopback. Gives its base URL."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "vllm.entrypoints.openai.api_server", "--model", SMOLLM2]
    command += ["--host", "127.0.0.1", "--port", str(port), "--block-size", "32", "--enforce-eager"]
    with subprocess.Popen([*command, "--enable-prompt-tokens-details", *arguments]) as server:
        try:
            deadline = time.monotonic() + READY_WITHIN_S
            while not _healthy(port):
                assert server.poll() is None and time.monotonic() < deadline, "vLLM's server did not start"
                time.sleep(0.5)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


def _healthy(port):
    with suppress(httpx2.TransportError):
        return httpx2.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
