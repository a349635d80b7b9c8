"""The actor pool on a real Ray cluster of two nodes, whose GPUs are only declared."""

import asyncio
import itertools
import json
import os
import secrets
import signal
import time
from collections import Counter
from dataclasses import replace
from unittest.mock import patch

import pytest
import ray
from ray import cluster_utils
from ray._private import node, ray_constants
from ray._raylet import AuthenticationTokenLoader
from support.mock_server import Answer, MockServer
from support.scripted import configured, portable, profile, scripted

from unsettled.cluster import LOCAL_ENVIRONMENT, Cluster
from unsettled.engines import pool
from unsettled.engines.interface import EngineDied, Request
from unsettled.engines.ledger import CALLS, Tag
from unsettled.engines.pool import run_jobs
from unsettled.errors import InputError

QUICK_TO_NOTICE = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 200}
ASK = [{"role": "user", "content": "2 + 2"}]


@pytest.fixture(scope="module")
def nodes():
    with (
        patch.dict(os.environ, LOCAL_ENVIRONMENT, RAY_AUTH_TOKEN=secrets.token_hex(32)),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        patch.object(node.Node, "start_api_server"),
    ):
        AuthenticationTokenLoader.instance().reset_cache()
        nodes = cluster_utils.Cluster()
        try:
            nodes.add_node(include_dashboard=False, _system_config=QUICK_TO_NOTICE)
            nodes.add_node(num_gpus=1)
            ray.init(nodes.address)
            yield nodes
        finally:
            ray.shutdown()
            nodes.shutdown()
            AuthenticationTokenLoader.instance().reset_cache()


@pytest.fixture
def run(nodes, store):
    with Cluster(configured().ray, store) as cluster:
        yield lambda engine, job, items, model=None: run_jobs(
            cluster, engine, [model or profile()], portable(job), items
        )


def four(request, model):
    return "4"


async def ask(caller, item):
    await caller.call(Request(ASK, 4), Tag("test", str(item), "single"))
    return item, os.getpid(), ray.get_runtime_context().get_node_id()


def calls(store):
    return Counter(int(run_id) for run_id in store.read_log(CALLS)["run_id"].to_pylist())


def test_a_placement_that_can_never_fit_fails_before_any_actor_starts(run):
    with patch.object(pool.Pool, "_spawn") as spawn, pytest.raises(InputError, match=r"needs 2 GPU.* has 1"):
        next(run(configured("engine=vllm").engine, ask, [0], profile("r1-qwen-32b")))
    spawn.assert_not_called()


def test_ray_is_given_a_plain_resolved_runtime_environment():
    config = configured("collect.splits.seed=7", "+ray.runtime_env.env_vars.RUN='s${collect.splits.seed}'")
    assert json.loads(json.dumps(config.ray.runtime_env)) == {"env_vars": {"RUN": "s7"}}


def test_one_actor_serves_every_stage_and_survives_a_failed_one(run, store, monkeypatch):
    monkeypatch.setenv("TEAM_KEY", "sk-test")
    drawn = []

    async def fail_or_hang(caller, item):
        if item == 101:
            await asyncio.sleep(0.3)
            raise InputError("row 3 is bad")
        await ask(caller, item)

    with MockServer(lambda _: Answer("4", hang=100 in drawn)) as server:
        engine = configured("engine=endpoint", "engine.api_key_env=TEAM_KEY").engine
        engine = replace(engine, base_url=server.url, concurrency=2)
        results = run(engine, ask, (drawn.append(item) or item for item in range(6)))
        first = [next(results)]
        assert drawn == [0, 1]
        first += results
        with pytest.raises(InputError, match=r"^row 3 is bad$"):
            list(run(engine, fail_or_hang, (drawn.append(item) or item for item in (100, 101))))
        drawn.clear()
        assert len({pid for _, pid, _ in [*first, *run(engine, ask, [6])]}) == 1
    assert set(server.authorizations) == {"Bearer sk-test"}
    assert Counter(store.read_log(CALLS)["outcome"].to_pylist()) == {"ok": 7, "cancelled": 1}


def test_work_that_keeps_killing_its_engine_ends_in_a_clear_error(run, monkeypatch):
    async def die(caller, item):
        raise EngineDied("out of memory")

    monkeypatch.setattr(pool, "MOST_LOSSES", 1)
    with pytest.raises(InputError, match=r"(?s)lost 2 times.*out of memory"):
        next(run(scripted(four), die, [0]))


def test_a_killed_actor_or_node_loses_only_work_in_flight(run, nodes, store):
    (worker,) = nodes.worker_nodes
    done, kills = [], ["actor", "node"]

    def items():
        """Goes on until both kills are over, however long the actors take to start."""
        deadline = time.monotonic() + 90
        for item in itertools.count():
            assert time.monotonic() < deadline
            yield item
            if not kills:
                return

    killed = None
    for item, pid, where in run(scripted(four, token_s=0.1, replicas=2, concurrency=2), ask, items()):
        done.append((item, where))
        if kills and where == worker.node_id and pid != killed:
            if kills.pop(0) == "actor":
                os.kill(killed := pid, signal.SIGKILL)
            else:
                nodes.remove_node(worker, allow_graceful=False)
    assert sorted(item for item, _ in done) == sorted(calls(store)) == list(range(len(done)))
    assert len({where for _, where in done}) == 2
    assert calls(store).total() <= len(done) + 2 * 2  # two kills, of two jobs each
