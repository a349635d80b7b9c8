"""Probes one trajectory alongside its generation, and finds where the rule stops it.

Probes finish in any order. The rule sees a position only once it and all before it are complete, so its
decision is replay's whatever the timing.
"""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from unsettled.early_exit.collection import probing
from unsettled.early_exit.collection.banks import Fields, Readout
from unsettled.early_exit.collection.positions import Site
from unsettled.early_exit.live.growing import Growing, Stop
from unsettled.early_exit.live.policy import Policy
from unsettled.early_exit.live.sites import Found, Sites
from unsettled.engines.caller import Caller
from unsettled.engines.interface import Completion

log = logging.getLogger(__name__)

PROBES_AT_ONCE = 4  # of one request, earliest first: those after a stop are wasted

# Rules call the grader and users' code, so they run off the event loop; on one thread, as replay runs them.
_thread = ThreadPoolExecutor(1, "rule")


class Watch:
    """With `whole`, every site of the recorded banks is probed, and not just those that the rule takes."""

    def __init__(self, policy: Policy, caller: Caller, trace: probing.Trace, whole: bool) -> None:
        self.policy, self.trace, self.whole = policy, trace, whole
        self.banks = {bank.name: bank for bank in policy.banks(whole)}
        self.stop: Stop | None = None
        self.failed = False
        self.found: list[Found] = []  # rows are numbered by this
        self.results: dict[int, Fields] = {}
        self.taken: list[int] = []  # the rule's rows, up to its stop once it has one
        self._caller, self._sites = caller, Sites(list(self.banks.values()), caller.tokenizer)
        self._growing = Growing(policy.rule, policy.file.answer_shape)
        self._news, self._room = asyncio.Event(), asyncio.Semaphore(PROBES_AT_ONCE)
        self._ended = False
        self._judged = self._judged_taken = 0  # how many of `found`, and of `taken`, the rule has seen
        self._cleared = 0  # how many of `found` can no longer stop it
        self.task = asyncio.create_task(self._follow())

    @property
    def stop_site(self) -> Site:
        assert self.stop
        return self.found[self.stop.row][1]

    @property
    def behind(self) -> bool:
        """Whether the rule has yet to hear from a site that generation has passed."""
        passed = (site.position < len(self.trace.token_ids) for _, site in self.found[self._cleared :])
        return not self.failed and any(passed)

    def feed(self, piece: Completion) -> None:
        self.trace.token_ids.extend(piece.token_ids)
        if self.task.done():
            return
        self._ended = piece.finish_reason is not None
        if (settled := self._sites.feed(piece)) or self._ended:
            self.found += settled
            self._news.set()

    async def cancel(self) -> None:
        """When this returns, no probe is running."""
        ending = self.task.cancelling() or (self.stop and not self.whole)
        if not ending:  # a second cancellation would interrupt the closing of a connection
            self.task.cancel()
        await asyncio.wait([self.task])

    async def readout(self, most_tokens: int | None = None) -> Fields | None:
        """The row of the readout at the stop, or None if it failed."""
        site, settings = self.stop_site, self.policy.file.probes
        for row in self.results.values():
            if (row["bank"], row["position"]) == (Readout.name, site.position):
                return row
        if most_tokens and most_tokens < settings.readout.max_tokens:
            settings = replace(settings, readout=replace(settings.readout, max_tokens=most_tokens))
        try:
            return await probing.probe(self._caller, Readout(settings, self.policy.model), self.trace, site)
        except Exception as error:
            self._fail(error)
            return None

    async def _follow(self) -> None:
        probes: dict[int, asyncio.Task[None]] = {}
        offered = 0
        try:
            async with asyncio.TaskGroup() as group:
                while not self._ended or self._news.is_set() or len(self.results) < len(probes):
                    await self._news.wait()
                    self._news.clear()
                    new = range(offered, offered := len(self.found))
                    needed = await self._needed(new) if new and not self.stop else []
                    probes |= {
                        row: group.create_task(self._probe(row)) for row in (new if self.whole else needed)
                    }
                    if not self.stop:
                        await self._judge(offered)
                        self._cleared = min(self.taken[self._judged_taken :], default=offered)
                    if self.stop and not self.whole:
                        for probe in probes.values():
                            probe.cancel()
                        break
        except* Exception as failures:
            self._fail(failures.exceptions[0])

    async def _needed(self, rows: range) -> list[int]:
        needed = await _aside(self._growing.needed, [self._site_row(row) for row in rows])
        self.taken += needed
        return needed

    async def _probe(self, row: int) -> None:
        name, site = self.found[row]
        async with self._room:
            self.results[row] = await probing.probe(self._caller, self.banks[name], self.trace, site)
        self._news.set()

    async def _judge(self, offered: int) -> None:
        unjudged = self.taken[self._judged_taken :]
        end = next((row for row in unjudged if row not in self.results), offered)
        while self._judged < end < offered and self.found[end - 1][1].position == self.found[end][1].position:
            end -= 1
        if not (ready := {row for row in unjudged if row < end}):
            return
        rows = [
            self.results[row] if row in ready else self._site_row(row) for row in range(self._judged, end)
        ]
        self._judged, self._judged_taken = end, self._judged_taken + len(ready)
        if stop := await _aside(self._growing.stop, rows):
            self.stop, self.taken = stop, [row for row in self.taken if row <= stop.row]

    def _site_row(self, row: int) -> Fields:
        name, site = self.found[row]
        return vars(site) | {"bank": name}

    def _fail(self, error: BaseException) -> None:
        self.failed = True
        log.warning("%s runs to its end, because a probe failed: %s", self.trace.tag.case_id, error)


async def _aside(work: Callable[..., Any], *arguments: Any) -> Any:
    return await asyncio.get_running_loop().run_in_executor(_thread, work, *arguments)
