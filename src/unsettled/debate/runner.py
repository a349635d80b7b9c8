"""Every protocol on every case: what is stored, what is left to do, and how much may be spent on it."""

import asyncio
import itertools
import math
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from unsettled.cluster import Cluster
from unsettled.debate import prompts, protocol
from unsettled.debate.cap import Allowance, CapReached, Share, spent_usd
from unsettled.debate.cases import Case
from unsettled.debate.prices import Price
from unsettled.debate.protocol import Run, Turn
from unsettled.debate.settings import DebateSettings, PriceSettings
from unsettled.debate.tables import ASSUMED, TURNS
from unsettled.engines.caller import Caller
from unsettled.engines.pool import run_jobs
from unsettled.engines.settings import EngineSettings, ModelProfile
from unsettled.progress import progress
from unsettled.store.identity import digest
from unsettled.store.store import Store

PASSING_FAULTS = ("timeout", "rate_limited", "error")  # a run lost to one of these starts again next time
HEADROOM = 1.5  # under a cap, a case is allowed this multiple of the most that one has needed


@dataclass(frozen=True)
class History:
    """The runs of one protocol on one case. Each but the last was lost to a passing fault."""

    ended: dict[str, list[Turn]]  # by shard key
    next_key: str | None  # None once there is a result
    paused: list[Turn]  # what the next run already has

    @property
    def spent_usd(self) -> float:
        return sum(turn.spent_usd for turns in (*self.ended.values(), self.paused) for turn in turns)


@dataclass(frozen=True)
class Study:
    settings: DebateSettings
    price: Price
    identity: dict[str, Any]  # of the experiment, the engine and the model

    @property
    def protocols(self) -> list[str]:
        return ["single", *dict.fromkeys(self.settings.orders), *["vote"] * bool(self.settings.max_votes)]

    def hashes(self, cases: list[Case]) -> dict[str, str]:
        """What `status` compares with the manifest."""
        return {
            "debate's settings or cases": digest(
                [(self.key(c, name), c.reference) for c in cases for name in self.protocols]
            )
        }

    def key(self, case: Case, name: str) -> str:
        s = self.settings
        shaping: list[object] = [s.seed, s.temperature, s.max_answer_tokens]
        if name == "vote":
            tariffs = [tariff for _, tariff in self.price.periods]
            shaping += [self.key(case, s.orders[0]), s.max_votes, tariffs]
        elif name != "single":
            shaping += [s.debaters, s.rounds, s.max_turn_tokens, s.judge_sees_document, s.shared_prefix]
        return digest(
            self.identity, prompts.REVISION, case.case_id, case.question, case.document, name, shaping
        )

    def history(self, store: Store, case: Case, name: str) -> History:
        def read(key: str) -> list[Turn]:
            return (
                [Turn(**row) for row in store.read(TURNS, [key]).to_pylist()] if store.has(TURNS, key) else []
            )

        ended, base = {}, self.key(case, name)
        for start in itertools.count():
            key = digest(base, start)
            if not (turns := read(key)):
                break
            ended[key] = turns
            if deciding(turns) or not any(turn.outcome in PASSING_FAULTS for turn in turns):
                return History(ended, None, [])
        return History(ended, key, read(_paused(key)))


def deciding(turns: list[Turn]) -> list[str]:
    """The answers that settle a run. An abandoned run has none."""
    return [turn.answer for turn in turns if turn.answer and not turn.role.startswith("debater")]


def run(
    cluster: Cluster,
    study: Study,
    cases: list[Case],
    engine: EngineSettings,
    model: ModelProfile,
    prices: PriceSettings,
) -> bool:
    """Do what is missing. False if the cap stopped it.

    Under a cap, cases go in waves that share out what is left, so that actors need not consult each other
    and the money finishes some cases instead of starting all.
    """
    store, cap_usd = cluster.store, study.settings.cap_usd
    earlier_usd: dict[Case, float] = {}  # of the unfinished cases
    for case in cases:
        histories = [study.history(store, case, name) for name in study.protocols]
        if any(history.next_key for history in histories):
            earlier_usd[case] = sum(history.spent_usd for history in histories)
    waiting, needs_usd = list(earlier_usd), list[float]()
    with progress("Cases", len(waiting)) as advance:
        while waiting:
            left_usd, count = math.inf, len(waiting)
            if cap_usd is not None:
                left_usd, needed_usd = cap_usd - spent_usd(store, prices), max(needs_usd, default=math.inf)
                count = min(max(int(left_usd / (HEADROOM * needed_usd)), 1), count) if needed_usd else count
            wave, waiting = waiting[:count], waiting[count:]
            job = partial(_case, study, Share(uuid.uuid4().hex, max(left_usd, 0) / count, prices))
            for case, stopped, need_usd in run_jobs(cluster, engine, [model], job, wave):
                needs_usd.append(earlier_usd[case] + need_usd)
                if stopped and count == 1:
                    return False
                waiting[:0] = [case] * stopped
                advance(not stopped)
    return True


def _paused(key: str) -> str:
    return digest(key, "paused")


async def _case(study: Study, share: Share, caller: Caller, case: Case) -> tuple[Case, bool, float]:
    """Protocols take turns, so that one's latency is not another's load. Also: stopped, and the need."""
    allowance = Allowance(study.price, await asyncio.to_thread(share.claim, caller.store, str(case.case_id)))
    play = partial(_play, study, caller.metered(allowance), case)
    try:
        await play("single", protocol.single)
        debates = [
            await play(order, partial(protocol.debate, order=order)) for order in study.settings.orders
        ]
        if "vote" in study.protocols and (rival := debates[0]):
            await play("vote", partial(protocol.vote, rival=rival))
    except CapReached:
        return case, True, allowance.needed_usd
    finally:
        if allowance.assumed_usd:
            caller.store.append(
                ASSUMED, ASSUMED.from_columns(case_id=[case.case_id], usd=[allowance.assumed_usd])
            )
    return case, False, allowance.needed_usd


async def _play(
    study: Study, caller: Caller, case: Case, name: str, rules: Callable[[Run], Awaitable[None]]
) -> list[Turn]:
    """The turns of the run that gave a result; none after a passing fault."""
    history = await asyncio.to_thread(study.history, caller.store, case, name)
    if key := history.next_key:
        # A run that a killed process began stays apart from this one in the ledger.
        run_id = history.paused[0].run_id if history.paused else uuid.uuid4().hex[:16]
        turns = {(turn.role, turn.round): turn for turn in history.paused}
        try:
            await rules(Run(run_id, name, case, study.settings, study.price.tariff, caller, turns))
        except BaseException:
            key = _paused(key)
            raise
        finally:
            if turns:
                await caller.write(
                    TURNS, key, TURNS.from_rows(vars(turns[k]) for k in sorted(turns, key=_order))
                )
        history = await asyncio.to_thread(study.history, caller.store, case, name)
    return [] if history.next_key else list(history.ended.values())[-1]


def _order(key: tuple[str, int]) -> tuple[int, int, str]:
    role, round = key
    return round, len(role), role
