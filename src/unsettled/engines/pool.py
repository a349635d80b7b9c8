"""Ray actors that hold the models and run a study's coroutines beside them."""

import asyncio
import logging
import os
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from unsettled.cluster import Cluster, user_errors
from unsettled.engines.caller import Caller
from unsettled.engines.interface import Engine, EngineDied
from unsettled.engines.ledger import Ledger
from unsettled.engines.placement import autoscalable_nodes, place
from unsettled.engines.settings import EngineSettings, ModelProfile
from unsettled.errors import InputError
from unsettled.store.store import Store

log = logging.getLogger(__name__)
Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_LOSSES = 3  # of one item's actor, or of one replica while it loads
MOST_THREADS = 16
CLOSE_WITHIN_S = 30
REPORT_WAIT_S = 60

_pools: WeakKeyDictionary[Cluster, "Pool"] = WeakKeyDictionary()


def run_jobs(
    cluster: Cluster,
    settings: EngineSettings,
    models: Sequence[ModelProfile],
    job: Callable[[Caller, Item], Awaitable[Result]],
    items: Iterable[Item],
) -> Iterator[Result]:
    """`await job(caller, item)` for each item, inside an actor that holds `models`, in order of completion.

    Items are drawn only as actors have room. A job whose actor is lost runs again, so it should first look
    for its shard. The actors stay until `cluster` ends or is asked for other models.
    """
    items = iter(items)
    for first in items:  # with nothing to do, neither Ray nor a model starts
        cluster.start()
        pool, wanted = _pools.get(cluster), (settings, tuple(dict.fromkeys(models)))
        if pool is None or (pool.settings, pool.models) != wanted:
            release(cluster)
            pool = _pools[cluster] = Pool(*wanted, cluster.store)
            cluster._exits.callback(release, cluster)
        yield from pool.run(job, chain([first], items))


def release(cluster: Cluster) -> None:
    """Unload the cluster's models and give back their GPUs."""
    if pool := _pools.pop(cluster, None):
        pool.close()


class Host:
    """The actor. Its jobs share one event loop, so that its engines can batch their calls."""

    def __init__(self, environment: dict[str, str]) -> None:
        import ray

        # Ray limits an actor that reserves no CPU to one thread.
        here = ray.get_runtime_context().get_node_id()
        (cpus,) = (node["Resources"].get("CPU", 1) for node in ray.nodes() if node["NodeID"] == here)
        os.environ.update(environment, OMP_NUM_THREADS=str(max(1, min(int(cpus), MOST_THREADS))))
        self.engines: list[Engine] = []
        self.jobs: set[asyncio.Task[Any]] = set()

    async def load(
        self, settings: EngineSettings, models: Sequence[ModelProfile], gpus: Sequence[int], store: Store
    ) -> None:
        store.create()
        for model, count, end in zip(models, gpus, accumulate(gpus), strict=True):
            self.engines.append(settings.load(model, tuple(range(end - count, end))))
        self.caller = Caller(tuple(self.engines), Ledger(store), settings.retry)

    async def run(self, job: Callable[[Caller, Any], Awaitable[Any]], item: Any) -> Any:
        task = asyncio.ensure_future(job(self.caller, item))
        self.jobs.add(task)
        try:
            return await task
        except Exception as error:
            if any(engine.dead for engine in self.engines):
                raise EngineDied(repr(error)) from error
            raise
        finally:
            self.jobs.discard(task)
            await self.caller.ledger.flush()

    async def cancel(self) -> None:
        """End the running jobs, and store what their calls had cost."""
        for task in self.jobs:
            task.cancel()
        await asyncio.gather(*self.jobs, return_exceptions=True)
        await self.caller.ledger.flush()

    async def close(self) -> None:
        for engine in self.engines:
            await engine.close()


@dataclass(eq=False)
class Replica:
    actor: Any
    loading: Any  # None once the models are loaded
    losses: int  # of its predecessors, while they loaded
    jobs: int = 0


class Pool:
    def __init__(self, settings: EngineSettings, models: tuple[ModelProfile, ...], store: Store) -> None:
        import ray

        self.settings, self.models, self.store = settings, models, store
        self.names = " and ".join(model.id for model in models)
        alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        self.placement = place(settings, models, alive, autoscalable_nodes())
        log.info("Loading %s on the %s engine", self.names, settings.name)
        self.replicas = [self._spawn(index) for index in range(self.placement.replicas)]

    def run(self, job: Callable[..., Awaitable[Result]], items: Iterator[Any]) -> Iterator[Result]:
        import ray

        fresh = ((item, 0) for item in items)
        again: deque[tuple[Any, int]] = deque()  # with the number of times that each was lost
        running: dict[Any, tuple[Replica, Any, int]] = {}
        shared_job, exhausted = ray.put(job), False
        try:
            while True:
                while replica := self._idlest():
                    if not (drawn := again.popleft() if again else next(fresh, None)):
                        exhausted = True
                        break
                    replica.jobs += 1
                    running[replica.actor.run.remote(shared_job, drawn[0])] = (replica, *drawn)
                if exhausted and not running and not again:
                    return
                loading = {replica.loading: replica for replica in self.replicas if replica.loading}
                done, _ = ray.wait([*loading, *running], timeout=REPORT_WAIT_S)
                if not done:
                    self._check_room(idle=not running)
                elif done[0] in loading:
                    self._loaded(loading[done[0]])
                else:
                    replica, item, losses = running.pop(done[0])
                    replica.jobs -= 1
                    try:
                        with user_errors():
                            result = ray.get(done[0])
                    except _lost() as error:
                        self._replace(replica, error, losses + 1)
                        again.append((item, losses + 1))
                    else:
                        yield result
        finally:
            busy = {replica for replica, *_ in running.values()}
            _settle([replica.actor.cancel.remote() for replica in busy])
            for replica in busy:
                replica.jobs = 0

    def close(self) -> None:
        import ray

        if ray.is_initialized():
            _settle([replica.actor.close.remote() for replica in self.replicas if not replica.loading])
            for replica in self.replicas:
                ray.kill(replica.actor)

    def _idlest(self) -> Replica | None:
        free = [r for r in self.replicas if not r.loading and r.jobs < self.settings.concurrency]
        return min(free, key=lambda replica: replica.jobs, default=None)

    def _spawn(self, index: int, losses: int = 0) -> Replica:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        # No CPU is reserved: a model that waits for its next stage must not hold up grading and replay.
        options: dict[str, Any] = {"num_cpus": 0, "num_gpus": sum(self.placement.gpus)}
        nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        if nodes and not options["num_gpus"]:
            options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(nodes[index % len(nodes)], True)
        host: Any = ray.remote(Host)
        actor = host.options(max_concurrency=self.settings.concurrency + 2, **options).remote(self._keys())
        return Replica(
            actor, actor.load.remote(self.settings, self.models, self.placement.gpus, self.store), losses
        )

    def _keys(self) -> dict[str, str]:
        """The driver's API keys go as an argument: Ray would show a runtime environment in its dashboard."""
        names = (getattr(source, "api_key_env", None) for source in (self.settings, *self.models))
        return {name: os.environ[name] for name in names if name and name in os.environ}

    def _loaded(self, replica: Replica) -> None:
        import ray

        try:
            with user_errors():
                ray.get(replica.loading)
            replica.loading = None
        except _lost() as error:
            self._replace(replica, error, replica.losses + 1)

    def _replace(self, replica: Replica, error: Exception, losses: int) -> None:
        import ray

        if losses > MOST_LOSSES:
            raise InputError(
                f"the actor that holds {self.names} was lost {losses} times over the same work, perhaps for "
                f"lack of memory. What is stored is kept, and a rerun does the rest. Ray says: {error}"
            )
        if replica in self.replicas:
            log.warning("Lost an actor that held %s. Starting another.", self.names)
            ray.kill(replica.actor)
            index = self.replicas.index(replica)
            self.replicas[index] = self._spawn(index, losses if replica.loading else 0)

    def _check_room(self, idle: bool) -> None:
        """Refuse to wait for ever once the only nodes that could hold the models are gone."""
        import ray

        if idle:
            alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
            place(self.settings, self.models, alive, autoscalable_nodes())
            log.info("Still waiting for %s to load, or for a node with room for it", self.names)


def _lost() -> tuple[type[Exception], ...]:
    from ray import exceptions

    return EngineDied, exceptions.RayActorError, exceptions.OutOfMemoryError, exceptions.ObjectLostError


def _settle(calls: list[Any]) -> None:
    import ray

    if calls:
        ray.wait(calls, num_returns=len(calls), timeout=CLOSE_WITHIN_S)
