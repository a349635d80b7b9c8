"""Where finished requests go: the Prometheus counters at once, and the store in batches."""

import asyncio
import logging
from collections import defaultdict

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info

from unsettled.early_exit.live import traffic
from unsettled.early_exit.live.policy import Policy
from unsettled.early_exit.live.tables import SERVED, Served
from unsettled.early_exit.live.traffic import Run
from unsettled.errors import InputError
from unsettled.store.store import Store

log = logging.getLogger(__name__)

FLUSH_EVERY_S = 10.0  # the most that a killed server loses
MOST_WAITING = 10_000  # rows of one kind that are kept while the store cannot be written
SECONDS = (0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000)


class Metrics:
    def __init__(self, policy: Policy) -> None:
        self.registry = CollectorRegistry()
        ours: dict = {"namespace": "unsettled", "registry": self.registry}
        rule = {"model": policy.model.id, "rule_id": policy.rule.id}
        Info("rule", "The rule served", **ours).info(
            rule | {"certified": str(bool(policy.certificate)).lower()}
        )
        self.open = Gauge("open_requests", "Requests being answered", **ours)
        self.refused = Counter("refused", "Requests answered with an error", ["status"], **ours)
        self._requests = Counter("requests", "Requests that reached the engine", ["mode", "outcome"], **ours)
        self._overtaken = Counter("overtaken", "Replies that the rule was too late to end", **ours)
        self._tokens = Counter("tokens", "Tokens read and generated", ["mode", "kind"], **ours)
        self._seconds = Histogram(
            "request_seconds", "Time to a reply's end", ["mode"], buckets=SECONDS, **ours
        )
        self._audited = Counter("audited", "Full runs, by the rule's answer", ["answer"], **ours)
        self._audited_tokens = Counter(
            "audited_tokens", "Tokens of full runs, and the rule's", ["run"], **ours
        )

    def count(self, served: Served) -> None:
        self._requests.labels(served.mode, served.outcome).inc()
        self._overtaken.inc(served.overtaken)
        self._seconds.labels(served.mode).observe((served.latency_ms or 0) / 1000)
        for kind in ("prompt", "main", "overshoot", "probe", "probe_prompt"):
            self._tokens.labels(served.mode, kind).inc(getattr(served, f"{kind}_tokens") or 0)
        if served.rule_tokens is not None:
            answer = {True: "same", False: "different", None: "no_reference"}[served.same_answer]
            self._audited.labels("no_stop" if served.stop_position is None else answer).inc()
            self._audited_tokens.labels("full").inc(served.main_tokens or 0)
            self._audited_tokens.labels("rule").inc(served.rule_tokens)


class Journal:
    def __init__(self, store: Store, policy: Policy, prefix: str) -> None:
        self.metrics = Metrics(policy)
        self._store, self._banks, self._prefix = store, policy.recorded, prefix
        self._served: list[Served] = []
        self._runs: dict[str, list[Run]] = defaultdict(list)  # by split
        self._closing = asyncio.Event()
        self._flushing = asyncio.create_task(self._keep_flushing())

    def add(self, served: Served, run: Run | None = None) -> None:
        self.metrics.count(served)
        if len(self._served) < MOST_WAITING:
            self._served.append(served)
        if run and len(waiting := self._runs[run.trajectory["split"]]) < MOST_WAITING:
            waiting.append(run)

    async def close(self) -> None:
        self._closing.set()
        await self._flushing
        await self._flush()

    async def _keep_flushing(self) -> None:
        closing = asyncio.create_task(self._closing.wait())
        while not (await asyncio.wait([closing], timeout=FLUSH_EVERY_S))[0]:
            try:
                await self._flush()
            except InputError as error:
                log.warning("Serving goes on, and its records wait in memory: %s", error)

    async def _flush(self) -> None:
        """Rows leave their list only once they are stored, so a failed write is tried again."""
        for waiting in list(self._runs.values()):
            if runs := waiting[:]:
                await asyncio.to_thread(traffic.write, self._store, self._prefix, runs, self._banks)
                del waiting[: len(runs)]
        if served := self._served[:]:
            await asyncio.to_thread(lambda: self._store.append(SERVED, SERVED.from_rows(map(vars, served))))
            del self._served[: len(served)]
