"""The official OpenAI client, with its faults sorted by remedy and the key kept out of every message."""

import os
import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, TypeVar

import httpx2
import msgspec
import openai

from unsettled.engines.interface import EngineError, Usage
from unsettled.engines.settings import EndpointSettings, ModelProfile
from unsettled.errors import InputError

Shape = TypeVar("Shape")
Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
CONNECT_WITHIN_S = 30
_TOO_LONG = re.compile(r"context.(length|window|size)|too long|maximum model length|max_model_len", re.I)


class PromptDetails(msgspec.Struct):
    cached_tokens: Count | None = None
    cache_write_tokens: Count | None = None
    created_cache_tokens: Count | None = None  # vLLM's name for the above


class ReportedUsage(msgspec.Struct):
    prompt_tokens: Count | None = None
    completion_tokens: Count | None = None
    prompt_tokens_details: PromptDetails | None = None

    def usage(self) -> Usage:
        details = self.prompt_tokens_details or PromptDetails()
        written = (
            details.created_cache_tokens if details.cache_write_tokens is None else details.cache_write_tokens
        )
        return Usage(self.prompt_tokens, details.cached_tokens, written, self.completion_tokens)


class Client:
    """Bodies go and come as plain values: the client's own models cost more than a token does."""

    def __init__(self, settings: EndpointSettings, model: ModelProfile) -> None:
        self.model, self.extra_body = model.id, settings.extra_body
        self.url = model.base_url or settings.base_url
        if self.url is None:
            raise InputError(
                f"no endpoint is given for {model.id}. Set engine.base_url, or the model's base_url."
            )
        # The engine's key belongs to the engine's address, and is not sent to a model's own.
        inherited = settings.api_key_env if settings.base_url in (None, self.url) else None
        self.variable = model.api_key_env or inherited
        self._key = os.environ.get(self.variable, "").strip() if self.variable else None
        if self._key is not None and not re.fullmatch(r"[!-~]+", self._key):
            raise InputError(f"the environment variable {self.variable} must hold the key for {self.url}")
        self._options: Any = {} if self._key else {"headers": {"Authorization": openai.omit}}
        limits = httpx2.Limits(
            max_connections=settings.connections, max_keepalive_connections=settings.connections
        )
        self._client = openai.AsyncOpenAI(
            base_url=self.url,
            api_key=self._key or "none",  # else it would take OPENAI_API_KEY to whichever server this is
            max_retries=0,  # the caller retries, and records each attempt
            timeout=httpx2.Timeout(None, connect=CONNECT_WITHIN_S),
            http_client=openai.DefaultAsyncHttpxClient(limits=limits, follow_redirects=False),
        )

    async def post(self, path: str, body: dict[str, Any], shape: type[Shape]) -> Shape:
        with self._sorting_faults():
            reply = await self._client.post(
                path, body=self._body(body), cast_to=object, options=self._options
            )
            return msgspec.convert(reply, shape)

    async def events(
        self, path: str, body: dict[str, Any], shape: type[Shape]
    ) -> AsyncGenerator[Shape, None]:
        with self._sorting_faults():
            stream = await self._client.post(
                path,
                body=self._body({"stream": True, "stream_options": {"include_usage": True}} | body),
                cast_to=object,
                options=self._options,
                stream=True,
                stream_cls=openai.AsyncStream[object],
            )
            async with stream:
                async for event in stream:
                    yield msgspec.convert(event, shape)

    async def close(self) -> None:
        await self._client.close()

    def _body(self, body: dict[str, Any]) -> dict[str, Any]:
        fields = {"model": self.model} | body | self.extra_body
        return {name: value for name, value in fields.items() if value is not None}

    @contextmanager
    def _sorting_faults(self) -> Iterator[None]:
        try:
            yield
        except openai.APIStatusError as error:
            raise self._refusal(error) from None
        except (openai.APITimeoutError, httpx2.TimeoutException):
            raise EngineError(f"{self.url} took no connection in time", True, "timeout") from None
        except (openai.APIError, httpx2.HTTPError, ValueError, RecursionError) as error:
            raise EngineError(self._safe(f"no usable reply from {self.url}: {error}"), True) from None

    def _refusal(self, error: openai.APIStatusError) -> Exception:
        status = error.status_code
        if status in (401, 403):  # the server's own words may quote part of the key
            key = f"the key in {self.variable}" if self._key else "a request without a key. Set api_key_env"
            return InputError(f"{self.url} answered {status} to {key}.")
        message = self._safe(f"{self.url} answered {status}: {error.body or error.message}")
        if status in (402, 404, 405) or status < 400 or error.code == "insufficient_quota":
            return InputError(f"{message}. Check base_url, the account, and that it serves {self.model}.")
        if status == 413 or (status in (400, 422) and _TOO_LONG.search(message)):
            return EngineError(message, outcome="too_long")
        wait = error.response.headers.get("retry-after", "")
        wait_s = float(wait) if re.fullmatch(r"\d+(\.\d+)?", wait) else 0
        if status == 429:
            return EngineError(message, True, "rate_limited", wait_s)
        outcome: Any = "timeout" if status in (408, 504) else "error"
        return EngineError(message, status >= 500 or status in (408, 409), outcome, wait_s)

    def _safe(self, message: str) -> str:
        return storable(message.replace(self._key, "***") if self._key else message)[:500]


def storable(text: str | None) -> str:
    """JSON can spell half of a surrogate pair, which Parquet cannot hold."""
    return (text or "").encode(errors="replace").decode()
