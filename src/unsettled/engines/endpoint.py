"""Any server of OpenAI's chat completions. It needs no tokenizer, and so offers no token ids."""

import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from typing import Any

import msgspec

from unsettled.engines.client import Client, ReportedUsage, storable
from unsettled.engines.interface import Completion, Engine, EngineError, FinishReason, Request, Usage
from unsettled.engines.settings import EndpointSettings, ModelProfile
from unsettled.engines.stops import MOST_STOPS, Stopper

log = logging.getLogger(__name__)

PATH = "/chat/completions"
FINISHED = ("stop", "eos", "eos_token", "end_turn", "stop_sequence", "tool_calls")  # as servers spell it
CUT_OFF = ("length", "max_tokens", "model_length", "content_filter")


class Said(msgspec.Struct):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class Choice(msgspec.Struct):
    message: Said | None = None
    delta: Said | None = None
    finish_reason: str | None = None
    stop_reason: str | int | None = None  # vLLM's; OpenAI does not tell a stop string from the turn's end


class Chunk(msgspec.Struct):
    choices: list[Choice] = []
    usage: ReportedUsage | None = None


class ChatEndpoint(Engine):
    def __init__(self, settings: EndpointSettings, model: ModelProfile) -> None:
        super().__init__(settings, model)
        self.client = Client(settings, model)
        self._warned = False

    async def generate(self, request: Request) -> Completion:
        if request.until:
            whole = await super().generate(request)
        else:
            chunk = await self.client.post(PATH, self._body(request), Chunk)
            if not chunk.choices or chunk.choices[0].message is None:
                raise EngineError(f"the reply from {self.client.url} holds no message", retryable=True)
            whole = self._piece(chunk, Stopper(request), request)
            whole = replace(whole, finish_reason=whole.finish_reason or "stop")
        return self._without_reasoning(whole, request)

    async def stream(self, request: Request) -> AsyncGenerator[Completion, None]:
        stopper, finish_reason, usage = Stopper(request), None, Usage()
        async with aclosing(self.client.events(PATH, self._body(request), Chunk)) as chunks:
            async for chunk in chunks:  # usage follows the finish reason
                piece = self._piece(chunk, stopper, request)
                finish_reason, usage = (
                    finish_reason or piece.finish_reason,
                    piece.usage if chunk.usage else usage,
                )
                if piece.text or piece.reasoning:
                    yield replace(piece, finish_reason=None, usage=usage)
                if stopper.stopped:
                    break
        if finish_reason is None:
            raise EngineError(f"the stream from {self.client.url} ended before the reply did", retryable=True)
        yield Completion(finish_reason=finish_reason, usage=usage)

    async def close(self) -> None:
        await self.client.close()

    def _body(self, request: Request) -> dict[str, Any]:
        self.check(request)
        body: dict[str, Any] = {
            "messages": list(request.prompt),
            "max_completion_tokens": request.max_tokens,
            "temperature": request.temperature,
            "top_p": request.top_p,
            "seed": request.seed,
            "stop": list(request.stop[:MOST_STOPS]) or None,
        }
        if request.schema is not None:
            schema = {"name": "reply", "schema": dict(request.schema), "strict": True}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        if request.thinking is not None and self.model.thinking == "optional":
            body["chat_template_kwargs"] = {"enable_thinking": request.thinking}
        return body

    def _piece(self, chunk: Chunk, stopper: Stopper, request: Request) -> Completion:
        choice = chunk.choices[0] if chunk.choices else Choice()
        said = choice.message or choice.delta or Said()
        if choice.finish_reason not in (None, "", *FINISHED, *CUT_OFF):
            raise EngineError(f"{self.client.url} ended the reply early: {choice.finish_reason!a:.40}", True)
        stopper.add(storable(said.content))
        finish_reason: FinishReason | None = None
        if stopper.stopped or isinstance(choice.stop_reason, str):
            finish_reason = "stop_string"
        elif choice.finish_reason:
            finish_reason = "stop" if choice.finish_reason in FINISHED else "length"
        usage = chunk.usage.usage() if chunk.usage else Usage()
        if (usage.output_tokens or 0) > request.max_tokens and not self._warned:
            self._warned = True
            log.warning(
                "%s did not enforce the budget: %s tokens were allowed and %s generated",
                *(self.client.url, request.max_tokens, usage.output_tokens),
            )
        return Completion(
            stopper.take(last=bool(choice.message or finish_reason)),
            reasoning=storable(said.reasoning or said.reasoning_content),
            finish_reason=finish_reason,
            usage=usage,
        )

    def _without_reasoning(self, whole: Completion, request: Request) -> Completion:
        """A server without a reasoning parser leaves the reasoning in the text, finished or not."""
        marker = self.model.end_of_thinking
        if whole.reasoning or marker is None or request.thinking is False:
            return whole
        reasoning, closed, reply = whole.text.partition(marker)
        if closed or whole.finish_reason == "length":
            return replace(whole, text=reply.lstrip(), reasoning=reasoning)
        return whole
