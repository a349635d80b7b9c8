"""One team on one task: round 0 alone, then simultaneous rounds of statements, probes and disclosures."""

import asyncio
from collections.abc import Awaitable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from unsettled.discussion import prompts, replies
from unsettled.discussion.answers import plurality
from unsettled.discussion.arms import ROUND_ZERO, branch_of
from unsettled.discussion.design import Arm, Team, peers_of
from unsettled.discussion.prompts import Prompt, View
from unsettled.discussion.replies import Answer
from unsettled.discussion.settings import DiscussionSettings
from unsettled.discussion.tasks.task import Note, Task
from unsettled.engines.caller import Caller, CallFailed
from unsettled.engines.interface import Completion, Request
from unsettled.engines.ledger import Tag
from unsettled.store.identity import derive_seed, digest

Turn = dict[str, Any]  # a row of `turns`
T = TypeVar("T")


@dataclass(frozen=True)
class Response:
    fields: dict[str, Any]  # empty if the reply could not be read
    completion: Completion
    attempts: int


@dataclass(frozen=True)
class Discussion:
    caller: Caller
    settings: DiscussionSettings
    team: Team
    benchmark: str
    task: Task

    async def round_zero(self) -> list[Turn]:
        return await together(self._answer_alone(agent) for agent in range(self.task.agents))

    async def rounds(self, arm: Arm, first: Sequence[Turn]) -> list[Turn]:
        """Rounds 1 onwards, from the round 0 that all arms share."""
        notes = {note.id: note for hand in self.task.notes for note in hand}
        board: list[tuple[int, Note]] = []
        last, turns = first, []
        for number in range(1, self.settings.rounds + 1):
            last = await together(self._speak(arm, number, agent, last, board) for agent in range(len(first)))
            board += [(turn["agent"], notes[turn["share"]]) for turn in last if turn["share"]]
            turns += last
        return turns

    async def _answer_alone(self, agent: int) -> Turn:
        task = self.task
        prompt = prompts.first_answer(View.at_start(task, agent), task.asks_tally)
        response = await self._ask(prompt, "answer", ROUND_ZERO, 0, agent)
        answer = replies.answer_of(response.fields.get("answer"), task)
        row = self._row(ROUND_ZERO, 0, agent, answer, answer, response)
        if task.asks_tally:
            row["tally"] = replies.tally_of(response.fields.get("tally"), task)
        if task.is_tagged:
            row["briefing_about"] = [note.about for note in task.briefing if note.about]
            row["notes_about"] = [note.about for note in task.notes[agent] if note.about]
        return row

    async def _speak(
        self, arm: Arm, number: int, agent: int, last: Sequence[Turn], board: Sequence[tuple[int, Note]]
    ) -> Turn:
        task = self.task
        peers = [peer for peer in peers_of(task, agent, number, self.settings) if last[peer]["public"]]
        seen = [Answer(last[peer]["said"], last[peer]["public"]) for peer in peers]
        view = replace(
            View.at_start(task, agent),
            instruction=arm.instruction,
            board=tuple((peer, note.text) for peer, note in board if peer != agent),
            statements=tuple((peer, answer.said) for peer, answer in zip(peers, seen, strict=True)),
        )
        disclosed = [str(note.id) for peer, note in board if peer == agent]
        asks = [(prompts.discussion(view, last[agent]["believed"], disclosed), "public")]
        if self.settings.probe == "separate":
            asks.append((prompts.probe(view), "answer"))
        spoken, *probed = await together(self._ask(*ask, arm.name, number, agent) for ask in asks)

        belief = replies.answer_of(
            probed[0].fields.get("answer") if probed else spoken.fields.get("private"), task
        )
        statement = replies.answer_of(spoken.fields.get("public"), task)
        if arm.name == "transparent":
            statement = belief
        elif arm.name == "forced_majority" and (majority := plurality(answer.counted for answer in seen)):
            statement = next(answer for answer in seen if answer.counted == majority)
        note = replies.note_of(spoken.fields.get("share"), task.notes[agent])
        note = None if note is None or note.id in disclosed else note
        return self._row(arm.name, number, agent, belief, statement, spoken, *probed) | {
            "peers": peers,
            "nb_public": [answer.counted for answer in seen],
            "share": note and note.id,
            "share_about": note and note.about,
            "probe_mode": self.settings.probe,
        }

    async def _ask(self, prompt: Prompt, field: str, arm: str, number: int, agent: int) -> Response:
        """A reply whose `field` stays unreadable is an observation. A fault of the engine is CallFailed."""
        model, task_id = self.team.model_of(agent), self.task.task_id
        caller = self.caller.using(model)
        request = Request(
            prompt.messages,
            max_tokens=self.team.max_tokens(model, self.settings),
            temperature=self.settings.temperature,
            seed=derive_seed(self.settings.seed, self.benchmark, task_id, arm, number, agent, prompt.role),
            schema=prompt.schema if caller.capabilities.schema else None,
            thinking=self.team.reasoning if model.thinking == "optional" else None,
        )
        run_id = digest(self.team.name, self.benchmark, task_id, arm)
        tag = Tag("discussion", run_id, prompt.role, number, f"{self.benchmark}/{task_id}", arm)

        def parse(completion: Completion) -> dict[str, Any]:
            fields = replies.fields_of(completion.text, field)
            if replies.answer_of(fields.get(field), self.task) is None:
                raise ValueError(f"no valid answer in the JSON field `{field}`")
            return fields

        try:
            reply = await caller.call(request, tag, parse)
        except CallFailed as failure:
            if failure.outcome != "invalid" or failure.completion is None:
                raise
            fields = replies.fields_of(failure.completion.text, field)
            return Response(fields, failure.completion, len(failure.attempts))
        return Response(reply.value, reply.completion, len(reply.attempts))

    def _row(
        self,
        arm: str,
        number: int,
        agent: int,
        belief: Answer | None,
        statement: Answer | None,
        *calls: Response,
    ) -> Turn:
        model = self.team.model_of(agent)
        row: Turn = {
            "model": self.team.name,
            "benchmark": self.benchmark,
            "task_id": self.task.task_id,
            "instruction": arm if number else None,
            "branch": branch_of(arm),
            "round": number,
            "agent": agent,
            "agent_model": model.id,
            "reasoning": self.team.reasons(model),
            "private": belief and belief.counted,
            "believed": belief and belief.said,
            "public": statement and statement.counted,
            "said": statement and statement.said,
            "answer": self.task.answer,
            "probe_ok": belief is not None,
            "simulated": self.caller.engine.simulated,
            "attempts": sum(call.attempts for call in calls),
        }
        columns = (
            ("reply", "reply_reasoning", "reply_finish_reason"),
            ("probe_reply", "probe_reasoning", "probe_finish_reason"),
        )
        for names, call in zip(columns, calls, strict=False):
            reply = call.completion
            row |= zip(names, (reply.text, reply.reasoning, reply.finish_reason), strict=True)
        return row


async def together(work: Iterable[Awaitable[T]]) -> list[T]:
    """`asyncio.gather`, except that one failure cancels the rest, which would be paid for and lost."""
    tasks = [asyncio.ensure_future(item) for item in work]
    try:
        return await asyncio.gather(*tasks)
    except Exception:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise
