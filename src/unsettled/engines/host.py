"""The Ray actor that holds the models and runs a study's coroutines beside them."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from itertools import accumulate
from typing import Any

from unsettled.cluster import require_visible
from unsettled.engines.caller import Caller
from unsettled.engines.interface import Engine, EngineDied
from unsettled.engines.ledger import Ledger
from unsettled.engines.settings import EngineSettings, ModelProfile
from unsettled.store.store import Store

MOST_THREADS = 16


class Host:
    """Its jobs share one event loop, so that its engines can batch their calls."""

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
        require_visible(store)  # an autoscaler may have added this node after the check at the start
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
