"""How a study calls a model: bounded retries, validated replies, and a ledger row for every attempt."""

import asyncio
import logging
import random
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, Protocol

import pyarrow as pa

from unsettled.engines.interface import Completion, Engine, EngineError, Outcome, Request
from unsettled.engines.ledger import Attempt, Ledger, Tag
from unsettled.engines.settings import Capabilities, EngineSettings, ModelProfile, RetrySettings
from unsettled.engines.tokenizer import ChatTokenizer
from unsettled.errors import InputError
from unsettled.store.identity import derive_seed
from unsettled.store.manifest import Shard
from unsettled.store.schema import Table
from unsettled.store.store import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reply:
    completion: Completion
    value: Any  # what `parse` made of it
    attempts: tuple[Attempt, ...]

    @property
    def latency_ms(self) -> float:
        """Of the attempt that succeeded."""
        return self.attempts[-1].latency_ms


class CallFailed(Exception):
    """No attempt gave a valid reply. `completion` is the last invalid one, if there was any."""

    def __init__(self, attempts: tuple[Attempt, ...], completion: Completion | None) -> None:
        super().__init__(attempts, completion)
        self.attempts, self.completion, self.outcome = attempts, completion, attempts[-1].outcome

    def __str__(self) -> str:
        last = self.attempts[-1]
        return f"the {last.tag.role} call to {last.model} failed on attempt {last.attempt}: {last.error}"


class Meter(Protocol):
    """Sees every attempt, as a spending cap must. Raising in `before` ends the call with nothing sent."""

    async def before(self, request: Request, tag: Tag, model: ModelProfile) -> None: ...

    def after(self, attempt: Attempt) -> None: ...


@dataclass(frozen=True)
class Caller:
    """Calls the first of its engines; `using` gives a caller of another."""

    engines: tuple[Engine, ...]
    ledger: Ledger
    retry: RetrySettings
    meter: Meter | None = None

    @property
    def engine(self) -> Engine:
        return self.engines[0]

    @property
    def model(self) -> ModelProfile:
        return self.engine.model

    @property
    def capabilities(self) -> Capabilities:
        return self.engine.capabilities

    @property
    def tokenizer(self) -> ChatTokenizer:
        if self.engine.tokenizer is None:
            raise InputError(
                "this needs token ids. Use a local engine, or an endpoint with engine.server=vllm."
            )
        return self.engine.tokenizer

    @property
    def store(self) -> Store:
        return self.ledger.store

    def using(self, model: ModelProfile) -> "Caller":
        engines = sorted(self.engines, key=lambda engine: engine.model != model)
        if engines[0].model != model:
            raise LookupError(f"{model.id} is not among the models that were loaded")
        return replace(self, engines=tuple(engines))

    def metered(self, meter: Meter) -> "Caller":
        return replace(self, meter=meter)

    async def call(
        self, request: Request, tag: Tag, parse: Callable[[Completion], Any] | None = None
    ) -> Reply:
        """A reply that `parse` accepts, or CallFailed. `parse` rejects one by raising ValueError.

        Only an invalid reply changes the seed, so a passing fault of the engine cannot change a result.
        """
        call = _Call(self, tag)
        invalid = None
        for number in range(1, self.retry.attempts + 1):
            try:
                async with call.attempt(request):
                    value = _validate(await call.whole(request), parse)
                return Reply(call.seen, value, tuple(call.attempts))
            except EngineError as error:
                if error.outcome == "invalid":
                    invalid, request = call.seen, replace(request, seed=derive_seed(request.seed, "retry"))
                elif not error.retryable:
                    break
                elif number < self.retry.attempts:
                    backoff_s = self.retry.backoff_s * 2 ** (number - 1) * random.uniform(0.75, 1.25)
                    await asyncio.sleep(min(max(backoff_s, error.retry_after_s), self.retry.max_backoff_s))
        raise CallFailed(tuple(call.attempts), invalid)

    async def stream(self, request: Request, tag: Tag) -> AsyncGenerator[Completion, None]:
        """One attempt, in pieces; EngineError if it fails. Use `contextlib.aclosing` to leave it early."""
        call = _Call(self, tag)
        async with call.attempt(request), aclosing(call.pieces(request)) as pieces:
            async for piece in pieces:
                yield piece

    async def write(self, table: Table, key: str, rows: pa.Table, **labels: Any) -> Shard:
        """`Store.write`, after the ledger: no stored result lacks the calls that paid for it."""
        await self.ledger.flush()
        return await asyncio.to_thread(self.store.write, table, key, rows, **labels)


@asynccontextmanager
async def open_caller(
    settings: EngineSettings, models: Sequence[ModelProfile], store: Store
) -> AsyncIterator[Caller]:
    """Load the models in this process, without Ray."""
    engines: list[Engine] = []
    ledger = Ledger(store)
    async with AsyncExitStack() as exits:
        exits.push_async_callback(ledger.flush)
        for model in dict.fromkeys(models):
            engines.append(settings.load(model))
            exits.push_async_callback(engines[-1].close)
        yield Caller(tuple(engines), ledger, settings.retry)


def _validate(completion: Completion, parse: Callable[[Completion], Any] | None) -> Any:
    try:
        return parse(completion) if parse else None
    except ValueError as error:
        raise EngineError(f"invalid reply: {error}", True, "invalid") from error


class _Call:
    def __init__(self, caller: Caller, tag: Tag) -> None:
        self.caller, self.tag, self.id = caller, tag, uuid.uuid4().hex
        self.attempts: list[Attempt] = []
        self.seen = Completion()  # the latest that the engine gave in the current attempt

    async def whole(self, request: Request) -> Completion:
        """A trajectory may take an hour, so on an engine that counts its tokens only silence is timed."""
        if self.caller.capabilities.token_ids:
            self.seen = Completion.join([piece async for piece in self.pieces(request)])
        else:
            async with asyncio.timeout(self.caller.retry.timeout_s):
                self.seen = await self.caller.engine.generate(request)
        return self.seen

    async def pieces(self, request: Request) -> AsyncGenerator[Completion, None]:
        async with aclosing(self.caller.engine.stream(request)) as pieces:
            while self.seen.finish_reason is None:
                async with asyncio.timeout(self.caller.retry.timeout_s):
                    self.seen = await anext(pieces)
                yield self.seen

    @asynccontextmanager
    async def attempt(self, request: Request) -> AsyncIterator[None]:
        caller, engine = self.caller, self.caller.engine
        if caller.meter:
            await caller.meter.before(request, self.tag, engine.model)
        self.seen = Completion()
        started_at, started = datetime.now(UTC), time.perf_counter()
        outcome: Outcome = "ok"
        message = None
        try:
            yield
        except TimeoutError:
            outcome, message = "timeout", f"no reply within {caller.retry.timeout_s} s"
            log.warning("%s gave %s (engine.retry.timeout_s)", engine.model.id, message)
            raise EngineError(message, True, outcome) from None
        except Exception as error:
            outcome, message = error.outcome if isinstance(error, EngineError) else "error", str(error)[:500]
            raise
        except BaseException:
            outcome = "ok" if self.seen.finish_reason else "cancelled"
            raise
        finally:
            attempt = Attempt(
                call_id=self.id,
                tag=self.tag,
                attempt=len(self.attempts) + 1,
                model=engine.model.id,
                engine=engine.name,
                simulated=engine.simulated,
                outcome=outcome,
                error=message,
                finish_reason=self.seen.finish_reason,
                usage=self.seen.usage,
                started_at=started_at,
                latency_ms=(time.perf_counter() - started) * 1000,
            )
            self.attempts.append(attempt)
            caller.ledger.record(attempt)
            if caller.meter:
                caller.meter.after(attempt)
