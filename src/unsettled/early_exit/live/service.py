"""Decides how each chat request is answered, and sees that it leaves its record."""

import asyncio
import random
from dataclasses import replace
from datetime import UTC, datetime

from unsettled.early_exit.collection.settings import SplitSettings
from unsettled.early_exit.live.audit import Audit
from unsettled.early_exit.live.chat import Chat, Refusal, Unsupported, read_chat
from unsettled.early_exit.live.exchange import Exchange
from unsettled.early_exit.live.journal import Journal
from unsettled.early_exit.live.policy import Policy
from unsettled.early_exit.live.relay import Relay
from unsettled.early_exit.live.replies import Wire, encode, send_stream, send_whole
from unsettled.early_exit.live.settings import ServeSettings
from unsettled.early_exit.live.tables import Mode, Served
from unsettled.early_exit.live.tools import prompt_with_tools
from unsettled.engines.caller import Caller
from unsettled.engines.interface import EngineDied, EngineError, Request
from unsettled.engines.vllm import VllmEndpoint
from unsettled.errors import InputError

MOST_BYTES_PER_TOKEN = 16  # a conversation longer than a context of such tokens is refused untokenized
_STATUSES = {"too_long": 400, "rate_limited": 429, "timeout": 504}


class Service:
    def __init__(
        self,
        policy: Policy,
        caller: Caller,
        journal: Journal,
        settings: ServeSettings,
        splits: SplitSettings,
        grading_timeout_s: float,
    ) -> None:
        self.policy, self.settings, self.journal = policy, settings, journal
        self._caller, self._splits, self._grading_timeout_s = caller, splits, grading_timeout_s
        self._relay = Relay(caller.engine, caller.ledger) if isinstance(caller.engine, VllmEndpoint) else None
        self._probe_room = policy.room(caller.tokenizer)
        self._concluding: set[asyncio.Task[None]] = set()

    async def answer(self, wire: Wire, body: bytes) -> None:
        """Raises Refusal for whatever the client is to be told."""
        try:
            chat = read_chat(body, self.policy.model.id, self.settings.sampling, local=self._relay is None)
        except Unsupported:
            if self._relay is None:
                raise
            served = self._open(wire, "pass")
            try:
                await self._relay.forward(wire, body, served)
            finally:
                self.journal.add(_timed(served))
        else:
            await self._generate(wire, chat)

    async def healthy(self) -> bool:
        return await self._relay.healthy() if self._relay else not self._caller.engine.dead

    async def close(self) -> None:
        if self._concluding:
            _, late = await asyncio.wait(self._concluding, timeout=self.settings.drain_s)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)
        if self._relay:
            await self._relay.close()

    async def _generate(self, wire: Wire, chat: Chat) -> None:
        model, mode = self.policy.model, self._mode(chat)
        prompt, max_tokens = await self._fit(chat)
        request = Request(prompt, max_tokens, chat.temperature, chat.top_p, chat.seed, chat.stop)
        served, audit = self._open(wire, mode), None
        served.prompt_tokens = len(prompt)
        if chat.tools is not None:
            request = replace(request, thinking=chat.thinking)
        elif mode == "pass":
            request = replace(request, prompt=chat.messages, schema=chat.schema, thinking=chat.thinking)
        elif mode != "enforce":
            audit = Audit.of(chat, model.id, self._splits, self.settings.keep_text)
        run_id = audit.trajectory_id if audit else served.request_id
        exchange = Exchange(self.policy, self._caller, request, served, run_id, bool(chat.tools))
        try:
            await (
                send_stream(wire, exchange, chat.stream_usage) if chat.stream else send_whole(wire, exchange)
            )
        except EngineError as error:
            status = _STATUSES.get(error.outcome, 502)
            raise Refusal(status, str(error), "context_length_exceeded" if status == 400 else None) from None
        except InputError as error:
            raise Refusal(502 if chat.schema is None else 400, str(error)) from None
        except EngineDied as error:
            raise Refusal(503, str(error)) from None
        finally:
            _timed(served)
            if audit and exchange.finish_reason:
                self._concluding.add(task := asyncio.create_task(self._conclude(audit, exchange)))
                task.add_done_callback(self._concluding.discard)
            else:
                self.journal.add(served)

    def _mode(self, chat: Chat) -> Mode:
        unthinking = chat.thinking is False and self.policy.model.end_of_thinking
        if chat.schema is not None or chat.tools is not None or unthinking:
            return "pass"
        behind = len(self._concluding) >= self.settings.max_requests  # recording must not pile up
        if self.settings.shadow:
            return "pass" if behind else "shadow"
        return "audit" if random.random() < self.settings.audit and not behind else "enforce"

    async def _fit(self, chat: Chat) -> tuple[list[int], int]:
        """The prompt, and the limit on the reply. Without a limit, it leaves a last probe its room."""
        context = self.policy.model.context_tokens
        too_long = f"The messages and `max_tokens` do not fit this model's context of {context:,} tokens."
        if len(encode([chat.messages, chat.tools])) > MOST_BYTES_PER_TOKEN * context:
            raise Refusal(400, too_long, "context_length_exceeded", "messages")
        try:
            self._caller.engine.check(Request(chat.messages, 1, thinking=chat.thinking))
            prompt = await asyncio.to_thread(prompt_with_tools, self._caller.tokenizer, chat)
        except InputError as error:
            raise Refusal(400, str(error)) from None
        left = context - len(prompt)
        if left < (chat.max_tokens or 1):
            raise Refusal(400, f"{too_long} The messages take {len(prompt):,}.", "context_length_exceeded")
        return prompt, chat.max_tokens or (left - self._probe_room if left > self._probe_room else left)

    def _open(self, wire: Wire, mode: Mode) -> Served:
        served = Served(self.policy.model.id, self.policy.rule.id, mode)
        wire.headers |= {b"x-request-id": served.request_id.encode(), b"x-early-exit": mode.encode()}
        return served

    async def _conclude(self, audit: Audit, exchange: Exchange) -> None:
        run = None
        try:
            run = await audit.conclude(exchange, self._grading_timeout_s)
        finally:
            self.journal.add(exchange.served, run)


def _timed(served: Served) -> Served:
    served.latency_ms = (datetime.now(UTC) - served.started_at).total_seconds() * 1000
    return served
