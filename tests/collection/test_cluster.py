"""Collection on a real cluster of several nodes, under faults and through `ray job submit`."""

import json
import multiprocessing
import os
import random
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import jsonschema
import psutil
import pyarrow.parquet as pq
import pytest
import ray
import yaml
from huggingface_hub import constants
from ray import cluster_utils
from ray._private import ray_constants
from ray._raylet import AuthenticationTokenLoader
from ray.util.state import list_tasks
from support import release
from support.reasoning import collect_slowly, watched, write_problems

import unsettled
from unsettled.cluster import LOCAL_ENVIRONMENT, Cluster
from unsettled.errors import InputError
from unsettled.store.files import Files
from unsettled.store.store import Store

REPOSITORY = Path(__file__).parents[2]
DRIVER_KILLS = int(os.environ.get("UNSETTLED_TEST_KILLS", 2))
PROBLEMS = 12 * DRIVER_KILLS


@pytest.fixture(scope="module")
def nodes():
    """A head and a worker on loopback, with a home folder of their own."""
    with tempfile.TemporaryDirectory() as home:  # pytest's folders are too long for Ray's sockets
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks the clouds' metadata addresses
        private = {"HOME": home, "RAY_TMPDIR": home, "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        private |= {"HF_HOME": constants.HF_HOME, "HF_HUB_OFFLINE": "1"}
        private |= {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        with (
            patch.dict(os.environ, LOCAL_ENVIRONMENT | private),
            patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        ):
            AuthenticationTokenLoader.instance().reset_cache()
            cluster = cluster_utils.Cluster()
            try:
                quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
                cluster.add_node(include_dashboard=True, dashboard_port=0, _system_config=quick)
                cluster.add_node()
                yield cluster
            finally:
                cluster.shutdown()
                AuthenticationTokenLoader.instance().reset_cache()


def drivers():
    """Processes that start with the slow imports done."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["transformers.models.auto.tokenization_auto", "ray"])
    return context


def until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def assert_whole(study, problems):
    """Every row once, and no generation or bank begun again after it was stored."""
    assert study.rows("SELECT count(*), count(DISTINCT problem_id) FROM trajectories") == [(problems,) * 2]
    counts = (
        "SELECT count(*), count(DISTINCT (trajectory_id, bank, position)) FROM probes WHERE bank = 'dense'"
    )
    ((expected,),) = study.rows("SELECT sum((tokens - 1) // 16)::INT FROM trajectories")
    assert study.rows(counts) == [(expected, expected)]
    assert study.rows("SELECT count(*) FROM trajectories WHERE final_answer <> reference") == [(0,)]
    assert unsettled.status(study.config()).to_pylist()[0]["state"] == "complete"


def stored(study):
    """The problems whose trajectories are on disk, as drafts or in shards."""
    found = set()
    for file in study.root.glob("shards/trajector*/*.parquet"):
        with suppress(FileNotFoundError), file.open("rb") as opened:  # a running driver deletes drafts
            found.update(pq.read_table(opened, columns=["problem_id"])[0].to_pylist())
    return found


def generations(study):
    """The problem, node and process of each trajectory that an engine began."""
    log = study.folder / "generations"
    return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []


def test_two_nodes_share_the_work_and_outlive_an_actor_and_a_node(nodes, tmp_path, thinker):
    study = watched(tmp_path, *thinker, f"ray.address={nodes.address}", replicas=2)
    write_problems(study.problems, range(40))
    (worker,) = nodes.worker_nodes
    (tmp_path / "hold").write_text(
        "12"
    )  # generations from this one on wait, so the kills meet work in flight

    def kill():
        try:
            until(lambda: len({g["pid"] for g in generations(study)}) == 2)
            until(lambda: len(generations(study)) >= 12 + 4)
            seen, safe = generations(study), stored(study)
            assert len({generation["node"] for generation in seen}) == 2
            os.kill(next(g["pid"] for g in seen if g["node"] != worker.node_id), signal.SIGKILL)
            nodes.remove_node(worker, allow_graceful=False)
            return len(seen), safe
        finally:
            (tmp_path / "hold").unlink()

    with ThreadPoolExecutor(1) as thread:
        killing = thread.submit(kill)
        study.collect()
    nodes.add_node()
    begun, safe = killing.result()
    assert safe and safe.isdisjoint(generation["problem"] for generation in generations(study)[begun:])
    assert 40 < len(generations(study)) <= 44
    assert_whole(study, 40)


def test_a_killed_driver_loses_only_work_in_flight(nodes, tmp_path, thinker):
    overrides = *thinker, f"ray.address={nodes.address}"
    study, rng = watched(tmp_path, *overrides), random.Random(0)
    write_problems(study.problems, range(PROBLEMS))
    checkpoints = []
    for _ in range(DRIVER_KILLS):
        target = len(generations(study)) + rng.randint(3, 7)
        driver = drivers().Process(target=collect_slowly, args=(tmp_path, overrides))
        driver.start()
        until(lambda: len(generations(study)) >= target or not driver.is_alive())  # noqa: B023
        time.sleep(rng.uniform(0, 0.15))
        driver.kill()
        driver.join()
        assert driver.exitcode == -signal.SIGKILL
        until(lambda: not psutil.pid_exists(generations(study)[-1]["pid"]))  # the actor goes with its driver
        checkpoints.append((len(generations(study)), stored(study)))
    study.collect()
    assert checkpoints[-1][1]
    for begun, safe in checkpoints:
        assert safe.isdisjoint(generation["problem"] for generation in generations(study)[begun:])
    assert_whole(study, PROBLEMS)


def test_two_drivers_on_one_store_end_right_or_say_why_not(nodes, tmp_path, thinker):
    overrides = *thinker, f"ray.address={nodes.address}"
    study = watched(tmp_path, *overrides)
    write_problems(study.problems, range(20))
    (tmp_path / "hold").write_text("0")
    with ProcessPoolExecutor(2, drivers()) as processes:
        runs = [processes.submit(collect_slowly, tmp_path, overrides) for _ in range(2)]
        until(lambda: len({g["pid"] for g in generations(study)}) == 2 or any(run.done() for run in runs))
        (tmp_path / "hold").unlink()
    errors = [run.exception() for run in runs]
    assert None in errors and all(error is None or "another run changed" in str(error) for error in errors)
    assert_whole(study, 20)


def test_a_sweep_spreads_over_the_nodes(nodes, tmp_path, cli):
    there = *release.SMALL, f"ray.address={nodes.address}"
    assert cli("import", release.write_release(tmp_path / "release"), *there).code == 0
    assert cli("sweep", *there).code == 0

    def busy_nodes():
        replays = list_tasks(
            f"http://{nodes.webui_url}", [("name", "=", "_measure")], raise_on_missing_output=False
        )
        return {task.node_id for task in replays} - {None}

    until(lambda: len(busy_nodes()) == 2)


def test_a_store_that_a_node_sees_differently_is_refused(nodes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a relative root then stands for another folder on the nodes
    settings = unsettled.configure(f"ray.address={nodes.address}").ray
    with (
        pytest.raises(InputError, match=r"not visible from the Ray node at 127\.0\.0\.1"),
        Cluster(settings, Store(Files("private"), "any")) as cluster,
    ):
        cluster.start()
    assert [path.name for path in (tmp_path / "private").iterdir()] == ["format.json"]


def submit(nodes, root, *words):
    environment = os.environ | {"RAY_API_SERVER_ADDRESS": f"http://{nodes.webui_url}", "STORAGE_ROOT": root}
    command = [REPOSITORY / "jobs/collect.sh", *words]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600, check=False)


def test_a_job_collects_on_a_real_model(nodes, tmp_path):
    small = "experiment=quickstart", "benchmarks.quickstart.limit=4", "benchmarks.quickstart.budget=16"
    job = submit(nodes, str(tmp_path), *small, "engine.replicas=1", "collect.banks=[dense,deer]")
    assert job.returncode == 0, job.stdout + job.stderr
    assert "4 trajectories are stored" in job.stdout
    counts = "SELECT count(DISTINCT trajectory_id) AS probed FROM probes"
    assert unsettled.sql(unsettled.configure(f"storage.root={tmp_path}"), counts)["probed"][0].as_py() >= 3


def test_a_job_refuses_a_relative_store(nodes):
    job = submit(nodes, "storage")
    assert job.returncode == 1 and "results would be lost" in job.stdout


def test_the_launcher_file_passes_rays_schema_and_runs_the_pinned_ray():
    launcher = yaml.safe_load((REPOSITORY / "cluster.yaml").read_text())
    schema = json.loads((Path(ray.__file__).parent / "autoscaler/ray-schema.json").read_text())
    jsonschema.validate(launcher, schema)
    assert launcher["docker"]["image"].startswith(f"rayproject/ray:{ray.__version__}-")
    workers = [kind for name, kind in launcher["available_node_types"].items() if name != "head"]
    assert all("IamInstanceProfile" in kind["node_config"] for kind in workers)
