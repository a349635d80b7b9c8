"""Continuous batching: each step decodes every running request and prefills as much as fits."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from unsettled.engines.decoding import Step, Token
from unsettled.engines.embedded.cache import ROOT, PrefixCache, Slots
from unsettled.engines.embedded.network import PROBE_SLOTS, Network
from unsettled.engines.embedded.packing import Span
from unsettled.engines.embedded.sampling import sample
from unsettled.engines.interface import FinishReason, Request, Usage

STEP_TOKENS = 512
MOST_RUNNING = 256
SHORT_TOKENS = 128  # a request for no more, such as a probe, does not queue behind longer ones


@dataclass(eq=False)
class Generation:
    request: Request
    tokens: list[int]  # the prompt, then the output
    grammar: Any  # an llguidance matcher, or None
    prompt_tokens: int = 0
    cached_tokens: int = 0
    path: Slots = field(default_factory=lambda: np.arange(0))  # the slots of the tokens run so far
    unsent: list[Token] = field(default_factory=list)
    finish_reason: FinishReason | None = None
    abandoned: bool = False

    @property
    def output_tokens(self) -> int:
        return len(self.tokens) - self.prompt_tokens

    @property
    def slots_to_come(self) -> int:
        return self.prompt_tokens + self.request.max_tokens - len(self.path)

    @property
    def last_slot(self) -> int:
        return int(self.path[-1]) if len(self.path) else ROOT


class Scheduler:
    """Only `add` and a generation's `abandoned` may be used while a step runs."""

    def __init__(self, network: Network, end_tokens: set[int]) -> None:
        self.network, self.end_tokens = network, end_tokens
        self.cache = PrefixCache(network.capacity)
        self.short: deque[Generation] = deque()
        self.long: deque[Generation] = deque()
        self.running: list[Generation] = []

    @property
    def busy(self) -> bool:
        return bool(self.short or self.long or self.running)

    def add(self, generation: Generation) -> None:
        (self.short if generation.request.max_tokens <= SHORT_TOKENS else self.long).append(generation)

    def step(self) -> list[tuple[Generation, Step]]:
        for generation in self.running:
            if generation.abandoned or generation.finish_reason:
                self.cache.release(generation.path)
        self.running = [g for g in self.running if not (g.abandoned or g.finish_reason)]

        tokens: list[int] = []
        spans: list[Span] = []
        writes, rows, due = [], [], []
        while len(tokens) < STEP_TOKENS and (len(spans) < len(self.running) or self._admit()):
            generation = self.running[len(spans)]
            writes.append(self._extend(generation, STEP_TOKENS - len(tokens)))
            end = len(generation.path)
            spans.append(Span(generation.path, len(writes[-1]), len(tokens)))
            tokens += generation.tokens[end - len(writes[-1]) : end]
            if end == len(generation.tokens) and not generation.finish_reason:
                rows.append(len(tokens) - 1)
                due.append(generation)
        if not spans:
            return []
        logits = self.network.logits(tokens, spans, np.concatenate(writes), rows)
        if logits[:, 0].isnan().any():
            raise FloatingPointError("the model's output is not a number. Try engine.dtype=float32.")
        if due:
            allowed = [g.grammar and g.grammar.compute_logit_bias() for g in due]
            chosen = sample(logits, [g.request for g in due], [g.output_tokens for g in due], allowed)
            for generation, token in zip(due, chosen, strict=True):
                self._append(generation, token)
                self._fast_forward(generation)
        return [(g, self._report(g)) for g in self.running if g in due or g.finish_reason]

    def reset(self) -> list[Generation]:
        """After a failed step, whose slots may hold anything. Returns the generations that it ends."""
        failed, self.running, self.cache = self.running, [], PrefixCache(self.network.capacity)
        return failed

    def _admit(self) -> bool:
        """Start the next request if the cache has room for all that it and the running ones may yet write."""
        while (waiting := self.short or self.long) and waiting[0].abandoned:
            waiting.popleft()
        if not waiting or len(self.running) >= MOST_RUNNING:
            return False
        generation = waiting[0]
        known = self.cache.match(ROOT, generation.tokens[:-1])
        needed = self.cache.unpinned(known) + generation.slots_to_come - len(known)
        room = self.cache.capacity - (PROBE_SLOTS if waiting is self.long else 0)
        if self.cache.pinned + sum(g.slots_to_come for g in self.running) + needed > room:
            return False
        generation.path, generation.cached_tokens = self.cache.pin(known), len(known)
        self.running.append(waiting.popleft())
        self._fast_forward(generation)
        return True

    def _extend(self, generation: Generation, budget: int) -> Slots:
        """Lengthen the path by up to `budget` tokens to be run. Returns the slots that they write to.

        Slots are filled before attention reads them, so a request can use what another adds in the same step.
        """
        pending = generation.tokens[len(generation.path) :]
        known = self.cache.pin(self.cache.match(generation.last_slot, pending))
        generation.path = np.concatenate([generation.path, known])
        if len(known) == len(pending):  # run the last again for its logits, leaving what is cached untouched
            return np.array([ROOT])
        added = self.cache.add(generation.last_slot, pending[len(known) :][:budget])
        generation.path = np.concatenate([generation.path, added])
        return added

    def _append(self, generation: Generation, token: Token) -> None:
        generation.tokens.append(token.id)
        if token.id in self.end_tokens:
            generation.finish_reason = "stop"
            return
        generation.unsent.append(token)
        if generation.grammar:
            generation.grammar.consume_token(token.id)
        if generation.grammar and generation.grammar.is_stopped():
            generation.finish_reason = "stop"
        elif generation.output_tokens == generation.request.max_tokens:
            generation.finish_reason = "length"

    def _fast_forward(self, generation: Generation) -> None:
        """Tokens that the schema forces cost no step of their own, unless their probabilities are wanted."""
        request = generation.request
        if generation.grammar and not request.logprobs and request.watch is None:
            for token in generation.grammar.compute_ff_tokens():
                if not generation.finish_reason:
                    self._append(generation, Token(token))

    @staticmethod
    def _report(generation: Generation) -> Step:
        usage = Usage(generation.prompt_tokens, generation.cached_tokens, None, generation.output_tokens)
        tokens, generation.unsent = generation.unsent, []
        return Step(tokens, usage, generation.finish_reason)
