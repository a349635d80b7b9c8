"""The asynchronous face of the scheduler, whose steps run on a thread of their own."""

import asyncio
import json
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import torch
from llguidance import LLMatcher, LLTokenizer

from unsettled.engines.decoding import Step, TokenEngine
from unsettled.engines.embedded.network import Network
from unsettled.engines.embedded.scheduler import Generation, Scheduler
from unsettled.engines.interface import EngineError, Request
from unsettled.engines.settings import ModelProfile, TransformersSettings
from unsettled.engines.tokenizer import load_tokenizer
from unsettled.errors import InputError

# With free white space, a small model can spend its whole budget on it.
JSON_STYLE: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
TURNS_BETWEEN_STEPS = 8  # of the event loop


class TransformersEngine(TokenEngine):
    def __init__(
        self, settings: TransformersSettings, model: ModelProfile, gpus: tuple[int, ...] | None
    ) -> None:
        super().__init__(settings, model)
        self.tokenizer = load_tokenizer(model)
        threads = settings.threads or torch.get_num_threads()
        self._thread = ThreadPoolExecutor(1, "engine", torch.set_num_threads, (threads,))
        network = self._thread.submit(Network, settings, model, gpus).result()
        ends = network.model.generation_config.eos_token_id
        ends = [*(ends if isinstance(ends, list) else [ends]), self.tokenizer.pretrained.eos_token_id]
        self.scheduler = Scheduler(network, {token for token in ends if token is not None})
        self._readers: dict[Generation, asyncio.Queue[Step | Exception]] = {}
        self._stepping: asyncio.Task[None] | None = None

    async def decode(self, prompt: list[int], request: Request) -> AsyncGenerator[Step, None]:
        ids = (min(prompt), max(prompt), request.watch or 0)
        if not all(0 <= token < self.scheduler.network.vocabulary for token in ids):
            raise EngineError(f"a token id lies outside the vocabulary of {self.model.id}")
        generation = Generation(request, list(prompt), self._grammar(request), len(prompt))
        steps = self._readers[generation] = asyncio.Queue()
        self.scheduler.add(generation)
        if self._stepping is None or self._stepping.done():
            self._stepping = asyncio.create_task(self._keep_stepping())
        try:
            while isinstance(step := await steps.get(), Step):
                if step.finish_reason and generation.grammar and generation.grammar.is_error():
                    raise EngineError(f"the schema could not be followed: {generation.grammar.get_error()}")
                yield step
                if step.finish_reason:
                    return
            raise EngineError(f"{type(step).__name__}: {step}", retryable=True) from step
        finally:
            generation.abandoned = True
            del self._readers[generation]

    async def close(self) -> None:
        for generation, steps in self._readers.items():
            generation.abandoned = True
            steps.put_nowait(RuntimeError("the engine was closed"))
        if self._stepping:
            await self._stepping
        self._thread.shutdown()

    async def _keep_stepping(self) -> None:
        scheduler, loop = self.scheduler, asyncio.get_running_loop()
        while scheduler.busy:
            # Let readers apply their stops and send their next requests, which then join this step.
            for _ in range(TURNS_BETWEEN_STEPS):
                await asyncio.sleep(0)
            results: list[tuple[Generation, Any]]
            try:
                results = await loop.run_in_executor(self._thread, scheduler.step)
            except Exception as error:
                results = [(generation, error) for generation in scheduler.reset()]
            for generation, result in results:
                if steps := self._readers.get(generation):
                    steps.put_nowait(result)

    def _grammar(self, request: Request) -> LLMatcher | None:
        if request.schema is None:
            return None
        grammar = LLMatcher.grammar_from_json_schema(json.dumps(dict(request.schema)), defaults=JSON_STYLE)
        matcher = LLMatcher(self._vocabulary, grammar, log_level=0)
        if matcher.is_error():
            raise InputError(f"the JSON schema cannot constrain a reply: {matcher.get_error()}")
        return matcher

    @cached_property
    def _vocabulary(self) -> LLTokenizer:
        size = max(self.scheduler.network.vocabulary, self.tokenizer.backend.get_vocab_size())
        return LLTokenizer(self.tokenizer.backend.to_str(), size, sorted(self.scheduler.end_tokens))
