"""What engines that work in token ids share: the template, the context limit, text, stops and reasoning."""

import math
from abc import abstractmethod
from collections import deque
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

from tokenizers.decoders import DecodeStream

from unsettled.engines.interface import Completion, Engine, EngineError, FinishReason, Request, Usage
from unsettled.engines.stops import Stopper
from unsettled.engines.tokenizer import ChatTokenizer

TOP_K = 20  # log-probabilities behind an entropy; also the most that vLLM returns


class Token(NamedTuple):
    id: int
    logprob: float = math.nan
    top_logprob: float = math.nan
    entropy: float = math.nan
    watched_logprob: float = math.nan


@dataclass(frozen=True)
class Step:
    """New tokens, without the one that ends the turn."""

    tokens: Sequence[Token]
    usage: Usage
    finish_reason: FinishReason | None = None


def entropy(top_logprobs: Iterable[float]) -> float:
    """Over the top probabilities and the remaining mass, divided by the log of the number of terms."""
    terms = [math.exp(logprob) for logprob in top_logprobs]
    terms.append(max(0.0, 1 - sum(terms)))
    return -sum(p * math.log(p) for p in terms if p > 0) / math.log(len(terms))


class TokenEngine(Engine):
    tokenizer: ChatTokenizer

    @abstractmethod
    def decode(self, prompt: list[int], request: Request) -> AsyncGenerator[Step, None]:
        """Tokens after `prompt`. Stops are applied by the reader, which closes the stream."""

    async def stream(self, request: Request) -> AsyncGenerator[Completion, None]:
        self.check(request)
        given = cast(Any, request.prompt)
        prompt = self.tokenizer.chat(given, request.thinking) if request.is_chat else list(map(int, given))
        if len(prompt) + request.max_tokens > self.model.context_tokens:
            raise EngineError(
                f"a prompt of {len(prompt):,} tokens and up to {request.max_tokens:,} more do not fit the "
                f"context of {self.model.id} ({self.model.context_tokens:,})",
                outcome="too_long",
            )
        reasons = request.is_chat and self.model.end_of_thinking is not None and request.thinking is not False
        pieces = self._reason_and_reply(prompt, request) if reasons else self._read(prompt, request)
        async with aclosing(pieces):
            async for piece in pieces:
                yield piece

    async def _read(self, prompt: list[int], request: Request) -> AsyncGenerator[Completion, None]:
        reader = Reader(self.tokenizer, request)
        async with aclosing(self.decode(prompt, request)) as steps:
            async for step in steps:
                piece = reader.read(step)
                if piece.finish_reason:
                    break
                yield piece
            else:
                raise EngineError("the engine's stream ended before the reply did", retryable=True)
        yield piece

    async def _reason_and_reply(
        self, prompt: list[int], request: Request
    ) -> AsyncGenerator[Completion, None]:
        """Two requests on one cache, so that a schema or stop string binds only the reply."""
        thought: list[int] = []
        marker, closing = cast(str, self.model.end_of_thinking), cast(str, self.model.close_thinking)
        free = replace(request, schema=None, until=None, stop=(marker,), logprobs=False, watch=None)
        async with aclosing(self._read(prompt, free)) as pieces:
            async for piece in pieces:
                thought += piece.token_ids
                yield Completion(reasoning=piece.text, usage=piece.usage)
        first = piece.usage
        thought += self.tokenizer.encode(closing[max(closing.find(marker), 0) :])
        if piece.finish_reason != "stop_string" or len(thought) >= request.max_tokens:
            yield Completion(finish_reason="stop" if piece.finish_reason == "stop" else "length", usage=first)
            return
        rest = replace(request, max_tokens=request.max_tokens - len(thought))
        async with aclosing(self._read(prompt + thought, rest)) as pieces:
            async for piece in pieces:
                replied = piece.usage.output_tokens
                output_tokens = None if replied is None else len(thought) + replied
                yield replace(piece, usage=replace(first, output_tokens=output_tokens))


class Reader:
    """Turns tokens into text, and lets a token out once all of its text is out."""

    def __init__(self, tokenizer: ChatTokenizer, request: Request) -> None:
        self.backend, self.request = tokenizer.backend, request
        self.decoder, self.stopper = DecodeStream(skip_special_tokens=False), Stopper(request)
        self.held: deque[tuple[Token, int]] = deque()  # each with the length of the text up to its end
        self.unfinished: list[Token] = []  # bytes of a character that is not whole yet

    def read(self, step: Step) -> Completion:
        for token in step.tokens:
            self.unfinished.append(token)
            if added := self.decoder.step(self.backend, token.id):
                self._extend(added)
            if self.stopper.stopped:
                break
        if step.finish_reason and self.unfinished:
            self._extend(self.backend.decode([token.id for token in self.unfinished], False))
        text, tokens = self.stopper.take(last=step.finish_reason is not None), []
        while self.held and self.held[0][1] <= self.stopper.taken:
            tokens.append(self.held.popleft()[0])
        scores = tokens if self.request.logprobs else []
        return Completion(
            text,
            token_ids=[token.id for token in tokens],
            logprobs=[token.logprob for token in scores],
            top_logprobs=[token.top_logprob for token in scores],
            entropies=[token.entropy for token in scores],
            watched_logprobs=[token.watched_logprob for token in tokens if self.request.watch is not None],
            finish_reason="stop_string" if self.stopper.stopped else step.finish_reason,
            usage=step.usage,
        )

    def _extend(self, text: str) -> None:
        end = len(self.stopper.text) + len(text)
        self.stopper.add(text)
        self.held.extend((token, end) for token in self.unfinished)
        self.unfinished.clear()
