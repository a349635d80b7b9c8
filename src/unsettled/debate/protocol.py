"""A debate before a judge, a single pass and a vote, each as one coroutine."""

import asyncio
from collections.abc import Awaitable, Iterable
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from unsettled.debate import prompts
from unsettled.debate.cap import usage_usd
from unsettled.debate.cases import Case
from unsettled.debate.prices import Tariff
from unsettled.debate.settings import DebateSettings, Order
from unsettled.debate.tables import STAGE
from unsettled.debate.terms import cached_by, lay_out, variant_of
from unsettled.engines.caller import Caller, CallFailed
from unsettled.engines.interface import Completion, Message, Request, Usage
from unsettled.engines.ledger import Tag
from unsettled.store.identity import derive_seed


@dataclass(frozen=True)
class Turn:
    """One call, over all its attempts: a row of `debate_turns`."""

    run_id: str
    case_id: str
    protocol: str
    role: str
    round: int
    step: int
    opens_run: bool
    outcome: str
    text: str
    reasoning: str
    answer: str | None
    finish_reason: str | None
    latency_ms: float
    spent_usd: float


@dataclass(frozen=True)
class Run:
    """One protocol on one case. Turns that are already in `turns` are not asked again."""

    id: str
    protocol: str
    case: Case
    settings: DebateSettings
    tariff: Tariff
    caller: Caller
    turns: dict[tuple[str, int], Turn]

    async def ask(self, role: str, round: int, step: int, opens_run: bool, prompt: list[Message]) -> Turn:
        if (role, round) in self.turns:
            return self.turns[role, round]
        settings, case_id, argues = self.settings, str(self.case.case_id), role.startswith("debater")
        request = Request(
            prompt,
            max_tokens=settings.max_turn_tokens if argues else settings.max_answer_tokens,
            temperature=settings.temperature,
            seed=derive_seed(settings.seed, case_id, self.protocol, role, round),
        )
        tag = Tag(STAGE, self.id, role, round, case_id, self.protocol)
        try:
            reply = await self.caller.call(request, tag, prompts.argument if argues else prompts.verdict)
            attempts, said, answer = reply.attempts, reply.completion, reply.value or None
        except CallFailed as failure:
            attempts, said, answer = failure.attempts, failure.completion or Completion(), None
        usages = [attempt.usage for attempt in attempts]
        if opens_run:
            usages[0] = _alone(usages[0])
        first, last = attempts[0], attempts[-1]
        turn = self.turns[role, round] = Turn(
            *(self.id, case_id, self.protocol, role, round, step, opens_run, last.outcome),
            *(said.text.strip(), said.reasoning, answer, said.finish_reason),
            latency_ms=(last.started_at - first.started_at).total_seconds() * 1000 + last.latency_ms,
            spent_usd=sum(usage_usd(self.tariff, usage) or 0 for usage in usages),
        )
        return turn


async def single(run: Run) -> None:
    await run.ask("single", 1, 0, True, prompts.alone(run.case))


async def debate(run: Run, order: Order) -> None:
    """The calls that the planner prices. A call that fails every attempt abandons the debate."""
    calls = lay_out(run.settings, order)
    opens = (cached_by(calls, variant_of(run.settings, order)) < 0).tolist()
    heard: list[prompts.Said] = []
    for step in range(calls.step[-1]):
        speakers = {
            call: int(calls.speaker[call]) + 1 for call in np.flatnonzero(calls.step == step).tolist()
        }
        turns = await _together(
            run.ask(
                *(f"debater_{number}", int(calls.round[call]), step, opens[call]),
                prompts.in_debate(run.case, number, heard, run.settings),
            )
            for call, number in speakers.items()
        )
        if any(turn.outcome != "ok" for turn in turns):
            return
        heard += zip(speakers.values(), (turn.text for turn in turns), strict=True)
    prompt = prompts.in_debate(run.case, None, heard, run.settings)
    await run.ask("judge", int(calls.round[-1]), int(calls.step[-1]), opens[-1], prompt)


async def vote(run: Run, rival: list[Turn]) -> None:
    """Single passes until they have cost what the debate `rival` did, to the nearest one.

    Votes after the first can read the prefix from the cache, so their cost is measured as they come in.
    Where calls are free or report no usage, there are as many votes as the debate had calls.
    """
    budget_usd, prompt = sum(turn.spent_usd for turn in rival), prompts.alone(run.case)
    votes: list[Turn] = []
    wanted, step = 2, 0
    while len(votes) < (wanted := min(wanted, run.settings.max_votes)):
        numbers = range(len(votes) + 1, wanted + 1)
        votes += await _together(run.ask("vote", number, step, number == 1, prompt) for number in numbers)
        each_usd = [turn.spent_usd for turn in votes[1:] if turn.spent_usd]
        left_usd = budget_usd - sum(turn.spent_usd for turn in votes)
        wanted = len(votes) + round(left_usd / fmean(each_usd)) if each_usd and budget_usd else len(rival)
        step += 1


def _alone(usage: Usage) -> Usage:
    """The call had it not found a prefix that another protocol left in the cache."""
    read, written = usage.cached_tokens or 0, usage.cache_write_tokens
    return replace(usage, cached_tokens=0, cache_write_tokens=None if written is None else written + read)


async def _together(calls: Iterable[Awaitable[Turn]]) -> list[Turn]:
    """Like `gather`, but a call that is stopped lets the others finish: they are being paid for."""
    turns = []
    for result in await asyncio.gather(*calls, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        turns.append(result)
    return turns
