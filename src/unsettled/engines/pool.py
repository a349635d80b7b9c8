"""A pool of actors: each item goes to one with room, and a lost actor is replaced."""

import logging
import os
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, count, islice
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from unsettled.cluster import Cluster, user_errors
from unsettled.engines.caller import Caller
from unsettled.engines.host import Host
from unsettled.engines.interface import EngineDied
from unsettled.engines.placement import Placement, autoscalable_nodes, place
from unsettled.engines.settings import EngineSettings, ModelProfile
from unsettled.errors import InputError
from unsettled.settings import RaySettings

log = logging.getLogger(__name__)
Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_LOSSES = 3  # of one item's actor, or of one replica while it loads
CLOSE_WITHIN_S = 30
LOOK_EVERY_S = 2
REPORT_EVERY = 30  # looks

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
            pool = _pools[cluster] = Pool(*wanted, cluster)
            cluster._exits.callback(release, cluster)
        # No more replicas than items, or an autoscaler would rent GPUs that get no work.
        opening = [first, *islice(items, pool.placement.replicas - 1)]
        pool.grow(len(opening))
        yield from pool.run(job, chain(opening, items))


def find_room(where: RaySettings, settings: EngineSettings, models: Sequence[ModelProfile]) -> Placement:
    """On the Ray that is running. Raises InputError if the models can never fit."""
    import ray

    alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    if not alive:
        raise InputError("Ray has lost every node. What is stored is kept, and a rerun does the rest.")
    return place(settings, models, alive, autoscalable_nodes() if where.address else ())


def release(cluster: Cluster) -> None:
    """Unload the cluster's models and give back their GPUs."""
    if pool := _pools.pop(cluster, None):
        pool.close()


@dataclass(eq=False)
class Replica:
    actor: Any
    loading: Any  # None once the models are loaded
    node: str | None  # None where Ray chooses, by its free GPUs
    losses: int  # of its predecessors, while they loaded
    jobs: int = 0


class Pool:
    def __init__(self, settings: EngineSettings, models: tuple[ModelProfile, ...], cluster: Cluster) -> None:
        self.settings, self.models, self.store = settings, models, cluster.store
        self._place = partial(find_room, cluster.settings, settings, models)
        self.names = " and ".join(model.id for model in models)
        self.placement = self._place()
        log.info("Loading %s on the %s engine", self.names, settings.name)
        self.replicas: list[Replica] = []

    def grow(self, replicas: int) -> None:
        while len(self.replicas) < replicas:
            self._spawn()

    def run(self, job: Callable[..., Awaitable[Result]], items: Iterator[Any]) -> Iterator[Result]:
        import ray

        fresh = ((item, 0) for item in items)
        again: deque[tuple[Any, int]] = deque()  # with the number of times that each was lost
        running: dict[Any, tuple[Replica, Any, int]] = {}
        shared_job, exhausted, waits = ray.put(job), False, count(1)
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
                done, _ = ray.wait([*loading, *running], timeout=LOOK_EVERY_S)
                if not done:
                    if not running:
                        self._place()  # raises once the only nodes that could hold the models are gone
                        if next(waits) % REPORT_EVERY == 0:
                            log.info("Still waiting for %s to load, or for a node with room", self.names)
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
            _settle("cancel", busy)
            for replica in busy:
                replica.jobs = 0

    def close(self) -> None:
        import ray

        _settle("close", [replica for replica in self.replicas if not replica.loading])
        if ray.is_initialized():
            for replica in self.replicas:
                ray.kill(replica.actor)

    def _idlest(self) -> Replica | None:
        free = [r for r in self.replicas if not r.loading and r.jobs < self.settings.concurrency]
        return min(free, key=lambda replica: replica.jobs, default=None)

    def _spawn(self, losses: int = 0) -> None:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        # No CPU is reserved: a model that waits for its next stage must not hold up grading and replay.
        options: dict[str, Any] = {"num_cpus": 0, "num_gpus": sum(self.placement.gpus)}
        nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        taken = [replica.node for replica in self.replicas]
        if node := None if options["num_gpus"] else min(nodes, key=taken.count, default=None):
            # Ray ignores a soft affinity when an actor reserves nothing, and picks a node at random.
            options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(node, soft=False)
        host: Any = ray.remote(Host)
        actor = host.options(max_concurrency=self.settings.concurrency + 2, **options).remote(self._keys())
        loading = actor.load.remote(self.settings, self.models, self.placement.gpus, self.store)
        self.replicas.append(Replica(actor, loading, node, losses))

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
            self.replicas.remove(replica)
            self._spawn(losses if replica.loading else 0)


def _lost() -> tuple[type[Exception], ...]:
    from ray.exceptions import ActorUnschedulableError, ObjectLostError, OutOfMemoryError, RayActorError

    return EngineDied, RayActorError, ActorUnschedulableError, OutOfMemoryError, ObjectLostError


def _settle(method: str, replicas: Iterable[Replica]) -> None:
    import ray

    if ray.is_initialized():  # else the calls would start a new Ray
        calls = [getattr(replica.actor, method).remote() for replica in replicas]
        ray.wait(calls, num_returns=len(calls), timeout=CLOSE_WITHIN_S)
