import asyncio
from contextlib import AsyncExitStack, ExitStack
from functools import cache

import pytest
from support import plain_model
from support.model_server import model_server
from support.scripted import portable, profile
from support.vllm import OVERRIDES, needs_vllm, vllm_server

from unsettled.cluster import Cluster
from unsettled.config import configure
from unsettled.engines.pool import run_jobs
from unsettled.store.store import Store

REAL_VLLM = [pytest.mark.vllm, needs_vllm]
SUBJECTS = [
    "transformers",
    "endpoint:openai",
    "endpoint:vllm",
    pytest.param("vllm-actor", marks=REAL_VLLM),
    pytest.param("vllm-server:openai", marks=REAL_VLLM),
    pytest.param("vllm-server:vllm", marks=REAL_VLLM),
]


@pytest.fixture
def store(tmp_path):
    store = Store.open(str(tmp_path / "store"), "engines")
    store.create()
    return store


@pytest.fixture(scope="module")
def backends():
    """Runs a coroutine, and gives the embedded engine and the servers, each started on first use."""
    with asyncio.Runner() as runner, ExitStack() as exits:
        closing = AsyncExitStack()
        exits.callback(lambda: runner.run(closing.aclose()))

        @cache
        def backend(name):
            if name == "vllm-server":
                return exits.enter_context(vllm_server("--dtype", "float32"))
            if name == "endpoint":
                return runner.run(closing.enter_async_context(model_server(backend("transformers"))))
            engine = configure("engine.dtype=float32", "engine.threads=1").engine.load(profile())
            closing.push_async_callback(engine.close)
            return engine

        yield runner.run, backend


@pytest.fixture(scope="module", params=SUBJECTS)
def subject(request, backends, tmp_path_factory):
    """An engine's capabilities, and a function that awaits `check(engine)` wherever that engine lives.

    All compute in float32, where batching and caching are too slight to change a greedy token.
    """
    (run, backend), (name, _, server) = backends, request.param.partition(":")
    if name == "vllm-actor":
        config = configure(*OVERRIDES, "engine.dtype=float32")
        portable(plain_model.logprobs)
        with Cluster(config.ray, Store.open(str(tmp_path_factory.mktemp("actor")), "engines")) as cluster:

            def in_actor(check):
                job = lambda caller, check: check(caller.engine)  # noqa: E731
                return list(run_jobs(cluster, config.engine, [profile()], job, [portable(check)]))

            yield config.engine.capabilities, in_actor
    elif server:
        overrides = "engine=endpoint", f"engine.base_url={backend(name)}", f"engine.server={server}"
        engine = configure(*overrides).engine.load(profile())
        yield engine.capabilities, lambda check: run(check(engine))
        run(engine.close())
    else:
        yield backend(name).capabilities, lambda check: run(check(backend(name)))
