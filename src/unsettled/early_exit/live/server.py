"""The listening socket, its key, and Uvicorn on it."""

import asyncio
import os
import re
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from typing import Any

import uvicorn
from starlette.applications import Starlette

from unsettled.early_exit.live.app import is_loopback
from unsettled.early_exit.live.settings import ServeSettings
from unsettled.errors import InputError


def read_key(settings: ServeSettings) -> str | None:
    key = os.environ.get(settings.api_key_env)
    if key is None and not is_loopback(settings.host):
        raise InputError(
            f"serve.host={settings.host} can be reached from other machines, so it needs a key. "
            f"Put one in the environment variable {settings.api_key_env}."
        )
    if key is not None and not re.fullmatch(r"[!-~]+", key.strip()):
        raise InputError(
            f"{settings.api_key_env} is set, so it must hold a key: printable ASCII, with no space"
        )
    return key and key.strip()


def bind(settings: ServeSettings) -> socket.socket:
    """Before the model loads, so that a taken port is reported at once."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family)
    except (OSError, TypeError) as error:
        raise InputError(f"cannot listen on {settings.host}, port {settings.port}: {error}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it: no token waits
    return listener


@asynccontextmanager
async def listening(app: Starlette, listener: socket.socket, drain_s: int) -> AsyncIterator[str]:
    """Gives the base URL. On leaving, open requests get `drain_s` to finish."""
    quiet: dict[str, Any] = {"log_config": None, "access_log": False, "server_header": False}
    server = _Server(
        uvicorn.Config(app, lifespan="off", ws="none", timeout_graceful_shutdown=drain_s, **quiet)
    )
    host, port = listener.getsockname()[:2]
    serving = asyncio.create_task(server.serve([listener]))
    try:
        while not (server.started or serving.done()):
            await asyncio.sleep(0)
        yield f"http://{f'[{host}]' if ':' in host else host}:{port}/v1"
    finally:
        server.should_exit = True
        await serving
        await asyncio.gather(*server.server_state.tasks, return_exceptions=True)


class _Server(uvicorn.Server):
    def capture_signals(self) -> Any:
        """Uvicorn would raise them again when it stops, and end the process before its records are stored."""
        return nullcontext()
