"""A batch of tasks for one team: its shard keys, and the job that fills whichever are missing."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any
from weakref import WeakKeyDictionary

from unsettled.discussion import prompts
from unsettled.discussion.design import Arm, Team, arms_of
from unsettled.discussion.protocol import Discussion, Turn, together
from unsettled.discussion.settings import DiscussionSettings
from unsettled.discussion.tables import TURNS
from unsettled.discussion.tasks.task import Task
from unsettled.engines.caller import Caller, CallFailed
from unsettled.engines.ledger import Ledger
from unsettled.store.identity import digest
from unsettled.store.store import Store

_CARRIED = ("task_id", "agent", "public", "said", "believed")  # what later rounds need of round 0
# All the batches in an actor share one limit on their teams. They know the actor by its ledger.
_rooms: WeakKeyDictionary[Ledger, dict[int, asyncio.Semaphore]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Batch:
    """One shard for round 0 and one for each arm, so that adding an arm repeats nothing."""

    settings: DiscussionSettings
    team: Team
    engines: tuple[dict[str, Any], ...]  # the identity of each model on its engine
    benchmark: str
    tasks: tuple[Task, ...]

    @cached_property
    def first_key(self) -> str:
        s, team = self.settings, self.team
        sampling = s.temperature, s.seed, [team.max_tokens(model, s) for model in team.models]
        return digest(prompts.WORDING, self.engines, team.name, sampling, self.benchmark, self.tasks)

    def arm_keys(self, first: Sequence[Turn]) -> dict[Arm, str]:
        """They depend on round 0's answers, so an arm is never paired with another round 0."""
        s, start = self.settings, digest(self.first_key, first)
        return {arm: digest(start, arm, s.rounds, s.peers, s.probe) for arm in arms_of(s)}

    def first_round(self, store: Store) -> list[Turn] | None:
        if store.has(TURNS, self.first_key):
            return store.read(TURNS, [self.first_key], _CARRIED).to_pylist()
        return None

    def stored(self, store: Store) -> list[str]:
        """The keys of the shards that are there, round 0 first."""
        if (first := self.first_round(store)) is None:
            return []
        return [self.first_key, *(key for key in self.arm_keys(first).values() if store.has(TURNS, key))]


async def fill(caller: Caller, numbered: tuple[int, Batch]) -> tuple[int, str | None]:
    """Run what the batch lacks. Returns its number, and the failure if a call got no reply at all."""
    number, batch = numbered
    settings = batch.settings
    limit = settings.teams_in_flight
    room = _rooms.setdefault(caller.ledger, {}).setdefault(limit, asyncio.Semaphore(limit))
    teams = [Discussion(caller, settings, batch.team, batch.benchmark, task) for task in batch.tasks]

    async def admitted(run: Callable[[], Awaitable[list[Turn]]]) -> list[Turn]:
        async with room:
            return await run()

    async def write(key: str, runs: Sequence[Callable[[], Awaitable[list[Turn]]]]) -> list[Turn] | CallFailed:
        try:
            turns = [turn for team in await together(map(admitted, runs)) for turn in team]
        except CallFailed as failure:
            return failure
        await caller.write(TURNS, key, TURNS.from_rows(turns))
        return [{name: turn[name] for name in _CARRIED} for turn in turns]

    stored = await asyncio.to_thread(batch.first_round, caller.store)
    first = stored or await write(batch.first_key, [team.round_zero for team in teams])
    if isinstance(first, CallFailed):
        return number, _describe(first)
    starts = defaultdict(list)
    for turn in first:
        starts[turn["task_id"]].append(turn)
    arms = await together(
        write(key, [partial(team.rounds, arm, starts[team.task.task_id]) for team in teams])
        for arm, key in batch.arm_keys(first).items()
        if not caller.store.has(TURNS, key)
    )
    return number, next((_describe(arm) for arm in arms if isinstance(arm, CallFailed)), None)


def _describe(failure: CallFailed) -> str:
    return f"on task {failure.attempts[-1].tag.case_id}, {failure}"
