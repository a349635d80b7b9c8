"""Every stage under kills, beside a second run, and on object storage: each must end like a clean run."""

import os
import random
import re
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from support import pipeline, s3

KILLS = int(os.environ.get("UNSETTLED_TEST_KILLS", 3))
VICTIMS = "driver", "worker", "node"
AGENTS = "ray::(Dashboard|RuntimeEnv)"
PATIENCE_S = 600


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return pipeline.write_inputs(tmp_path_factory.mktemp("inputs"))


@pytest.fixture(scope="module")
def clean(inputs):
    """A run that nothing disturbs."""
    run = Run(inputs, inputs / "clean")
    run.watch()
    assert run.driver.returncode == 0, run.log.read_text()
    return run


class Run:
    """The pipeline as a program, with every process that it was seen to start."""

    def __init__(self, inputs, root, name="run"):
        self.inputs, self.root, self.log = inputs, root, inputs / f"{name}.log"
        self.started, self.addresses = set(), set()
        with self.log.open("w") as log:
            command = [sys.executable, "-m", "support.pipeline", inputs, root]
            self.driver = psutil.Popen(command, cwd=Path(__file__).parent, stdout=log, stderr=log)

    def files(self):
        return {(folder, name) for folder, _, names in os.walk(self.root) for name in names}

    def watch(self, new_files=None):
        """Wait for that many files, drafts included, or for the end. Says whether the driver still runs."""
        before, deadline, looked = self.files(), time.monotonic() + PATIENCE_S, 0
        while self.driver.poll() is None:
            assert time.monotonic() < deadline, self.log.read_text()
            if new_files and len(self.files() - before) >= new_files:
                return True
            if time.monotonic() > looked + 0.5:
                looked = self.look()
            time.sleep(0.005 if new_files else 0.1)
        return False

    def look(self):
        with suppress(psutil.Error):
            self.started.update(self.driver.children(recursive=True))
            for process in [self.driver, *self.driver.children(recursive=True)]:
                for c in process.net_connections():
                    self.addresses.update(address.ip for address in (c.laddr, c.raddr) if address)
        return time.monotonic()

    def kill(self, victim, rng):
        """Says whether there was such a process."""
        title = {"driver": None, "worker": f"(?!{AGENTS})ray::", "node": "raylet"}[victim]
        with suppress(psutil.Error):
            self.started.update(children := self.driver.children(recursive=True))
            named = [p for p in children if re.match(title, p.name())] if title else [self.driver]
            if busy := [process for process in named if process.name() != "ray::IDLE"] or named:
                rng.choice(busy).kill()
                return True
        return False

    def survivors(self):
        """Ray's two agents end by themselves a minute after their node. They are not waited for."""
        for process in self.started:
            with suppress(psutil.Error):
                if re.match(AGENTS, process.name()):
                    process.kill()
        deadline = time.monotonic() + 90
        while (alive := list(filter(is_alive, self.started))) and time.monotonic() < deadline:
            time.sleep(0.1)
        return alive

    def contents(self):
        return pipeline.contents(self.inputs, self.root)


def is_alive(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def test_local_ray_stays_on_loopback_and_leaves_no_process(clean):
    assert clean.addresses and clean.addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert len(clean.started) > 3
    assert not list(filter(is_alive, clean.started))


def test_kills_at_random_moments_lose_and_duplicate_nothing(inputs, clean, tmp_path):
    rng, expected, killed = random.Random(0), clean.contents(), Counter()
    longest_wait = len(clean.files()) // 3
    for root in (tmp_path / str(n) for n in range(KILLS)):
        while True:
            run = Run(inputs, root)
            while killed.total() < KILLS and run.watch(rng.randint(1, longest_wait)):
                victim = VICTIMS[killed.total() % len(VICTIMS)]
                time.sleep(rng.uniform(0, 0.02))
                if run.kill(victim, rng):
                    killed[victim] += 1
                    if victim != "worker":
                        break
            else:
                victim = None
            run.watch()
            assert not run.survivors()
            assert "Traceback" not in run.log.read_text(), run.log.read_text()
            for name, rows in (found := run.contents()).items():
                assert not Counter(map(repr, rows)) - Counter(map(repr, expected[name])), name
            if run.driver.returncode == 0:
                break
            assert victim in ("driver", "node"), run.log.read_text()  # a lost worker is made up for
        assert found == expected
        if killed.total() == KILLS:
            break
    assert killed.total() == KILLS


def test_two_runs_on_one_store(inputs, clean, tmp_path):
    runs = [Run(inputs, tmp_path, name) for name in ("first", "second")]
    for run in runs:
        run.watch()
        assert run.driver.returncode == 0 or "another run" in run.log.read_text(), run.log.read_text()
    assert runs[0].contents() == clean.contents()


@pytest.mark.skipif(not s3.WEED, reason="needs seaweedfs")
def test_object_storage_gives_the_same_tables(inputs, clean, tmp_path, monkeypatch, cli):
    with s3.seaweedfs(tmp_path) as environment:
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        run = Run(inputs, "s3://bucket/store")
        run.watch()
        assert run.driver.returncode == 0, run.log.read_text()
        assert run.contents() == clean.contents()

        there = *pipeline.PAPER, f"storage.root={run.root}", "--format=json"
        assert {row["state"] for row in cli("status", *there).json()} == {"complete"}
        assert cli("certify", *there).json()
        assert cli("export-rule", "deer(threshold=0.9)", *there).json()[0]["rule_file"].startswith(run.root)
        assert cli("estimate", *there, "experiment.name=teams").json()[0]["c"] is not None
        assert cli(
            "cost", "report", *there, "experiment.name=debates", "price.input=1", "price.output=2"
        ).json()
        assert cli("report", *there).code == 0

        refused = subprocess.run(
            [sys.executable, "-m", "unsettled", "status", *there],
            env=os.environ | {"AWS_SECRET_ACCESS_KEY": "not-the-key"},
            capture_output=True,
            text=True,
        )
        assert refused.returncode == 2
        assert "cannot read" in refused.stderr and "not-the-key" not in refused.stderr
