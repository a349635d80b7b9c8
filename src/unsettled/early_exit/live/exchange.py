"""One request: generate, let the rule watch, and end the reply where it says."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from unsettled.early_exit.collection.probing import Trace
from unsettled.early_exit.live.parts import Delta, Parts
from unsettled.early_exit.live.policy import Policy
from unsettled.early_exit.live.tables import Served
from unsettled.early_exit.live.tools import ToolCalls
from unsettled.early_exit.live.watch import Watch
from unsettled.engines.caller import Caller
from unsettled.engines.interface import Completion, Request
from unsettled.engines.ledger import Attempt, Tag
from unsettled.engines.settings import ModelProfile
from unsettled.engines.stops import Stopper

# A prompt may describe tools in its own words. Nothing is appended to a call that the model has begun.
_TOOL_CALL = re.compile(
    r"<tool_call>|<function=|\[TOOL_CALLS\]|<\|python_tag\|>|<｜tool▁calls▁begin｜>|<\|channel\|>commentary"
)


class Exchange:
    """It is also its calls' meter, so that `served` counts every attempt, cancelled ones too."""

    def __init__(
        self, policy: Policy, caller: Caller, request: Request, served: Served, run_id: str, tools: bool
    ) -> None:
        self.policy, self.request, self.served = policy, request, served
        self.caller = caller.metered(self)
        self.tag = Tag("serve", run_id, "trajectory", case_id=served.request_id)
        self.watch: Watch | None = None
        self.texts: list[str] = []
        self.last = Completion()  # the latest piece
        self.finish_reason: str | None = None  # as the client is told
        self.tool_calls, self._tools = ToolCalls(), tools
        self._parts = Parts(policy.model, request.thinking)
        self._tokens = self._reasoning_tokens = 0  # of the trajectory, as received
        self._cached_tokens: int | None = None

    async def deltas(self) -> AsyncGenerator[Delta, None]:
        """The reply. Closing this frees the engine, unless the run is complete and being recorded."""
        served = self.served
        unwatched = self._chat if self.request.is_chat else self._with_tools
        steps = unwatched() if served.mode == "pass" else self._watched()
        try:
            async with aclosing(steps):
                async for delta in steps:
                    yield delta
        except Exception:
            served.outcome = "error"
            raise
        finally:
            if self.watch and not (self.watch.whole and self.finish_reason):
                await self.watch.cancel()

    def usage(self) -> dict[str, Any]:
        served = self.served
        read, written = served.prompt_tokens or 0, (served.main_tokens or 0) + served.probe_tokens
        return {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
            "prompt_tokens_details": {"cached_tokens": self._cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": self._reasoning_tokens},
            "early_exit": {name: getattr(served, name) for name in _REPORTED},
        }

    async def before(self, request: Request, tag: Tag, model: ModelProfile) -> None:
        if tag.role == "probe":
            self.served.probe_prompt_tokens += len(request.prompt)

    def after(self, attempt: Attempt) -> None:
        served, usage = self.served, attempt.usage
        if attempt.tag.role == "probe":
            served.probe_tokens += usage.output_tokens or 0
        elif served.main_tokens is None:
            served.main_tokens, self._cached_tokens = usage.output_tokens or 0, usage.cached_tokens
        else:
            served.main_tokens += usage.output_tokens or 0

    async def _chat(self) -> AsyncGenerator[Delta, None]:
        """The engine itself sets the reasoning apart, so that a schema binds only the content."""
        async with aclosing(self.caller.stream(self.request, self.tag)) as pieces:
            async for piece in pieces:
                self.last = piece
                if piece.reasoning:
                    self._reasoning_tokens = piece.usage.output_tokens or 0
                    yield self._parts.add(piece.reasoning, last=False)
                yield Delta(content=piece.text)
        self._complete()

    async def _with_tools(self) -> AsyncGenerator[Delta, None]:
        async with aclosing(self.caller.stream(self.request, self.tag)) as pieces:
            async for piece in pieces:
                reasoning, content = self._take(piece)
                last = piece.finish_reason is not None
                yield Delta(reasoning, self.tool_calls.add(content, last) if self._tools else content)
        self._complete()

    async def _watched(self) -> AsyncGenerator[Delta, None]:
        prompt: list[Any] = list(self.request.prompt)
        trace, whole = Trace(self.tag, prompt, []), self.served.mode != "enforce"
        watch = self.watch = Watch(self.policy, self.caller, trace, whole)
        margins = "margin" in watch.banks
        request = replace(
            self.request,
            logprobs=margins or "events" in watch.banks,
            watch=self.caller.tokenizer.end_of_thinking_id if margins else None,
        )
        armed, ending = not whole, None
        while not (ending or self.last.finish_reason):  # a second time only if the readout fails
            async with aclosing(self.caller.stream(request, self.tag)) as pieces:
                async for piece in pieces:
                    watch.feed(piece)
                    yield self._take(piece)
                    if armed and (piece.finish_reason or self._answering):
                        armed, self.served.overtaken = False, watch.behind
                        await watch.cancel()
                    if armed and watch.stop:
                        armed = False
                        if self._may_end(watch):
                            break
                else:
                    break
            await watch.cancel()
            if not (ending := await self._ending(watch)):
                prefix, left = prompt + trace.token_ids, self.request.max_tokens - self._tokens
                request = replace(self.request, prompt=prefix, max_tokens=left)
        self.served.stop_position = watch.stop_site.position if watch.stop else None
        if not ending:
            self.served.overtaken |= not whole and watch.stop is not None
            self._complete()
            return
        self.served.outcome, self.finish_reason = "stopped", "stop"
        self.served.overshoot_tokens = (self.served.main_tokens or 0) - watch.stop_site.position
        stopper = Stopper(self.request)
        stopper.add(ending)
        yield Delta(content=stopper.text)

    def _take(self, piece: Completion) -> Delta:
        self.last = piece
        self.texts.append(piece.text)
        if self._parts.thinking:
            self._reasoning_tokens += len(piece.token_ids)
        self._tokens += len(piece.token_ids)
        return self._parts.add(piece.text, last=piece.finish_reason is not None)

    @property
    def _answering(self) -> bool:
        """Content that the client has seen cannot be taken back, so the model finishes its own answer."""
        return self.policy.model.end_of_thinking is not None and not self._parts.thinking

    def _may_end(self, watch: Watch) -> bool:
        return self._room(watch) > 0 and not _TOOL_CALL.search("".join(self.texts))

    def _lead(self, watch: Watch) -> str:
        """What the content gains that the model does not write: a probe's answer, or a readout's cue."""
        assert watch.stop
        apart = "" if self._parts.thinking else "\n\n"
        if self.policy.rule.ending == "readout":
            return apart + self.policy.file.probes.readout.cue
        return f"{apart}**Final Answer**\n\\boxed{{{watch.stop.answer}}}"

    def _room(self, watch: Watch) -> int:
        """What `max_tokens` leaves after the text so far and the lead."""
        return self.request.max_tokens - self._tokens - len(self.caller.tokenizer.encode(self._lead(watch)))

    async def _ending(self, watch: Watch) -> str | None:
        if self.policy.rule.ending == "probe":
            return self._lead(watch)
        room = self._room(watch)
        row = await watch.readout(room)
        if row is None or row["finish_reason"] == "length" or len(row["token_ids"]) > room:
            return None
        return self._lead(watch) + row["text"] if row["text"].strip() else None

    def _complete(self) -> None:
        self.served.outcome = "probe_failed" if self.watch and self.watch.failed else "completed"
        natural = "tool_calls" if self.tool_calls.found else "stop"
        self.finish_reason = "length" if self.last.finish_reason == "length" else natural


_REPORTED = (
    "mode",
    "outcome",
    "stop_position",
    "overtaken",
    "main_tokens",
    "overshoot_tokens",
    "probe_tokens",
    "probe_prompt_tokens",
)
