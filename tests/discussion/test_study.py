import os
import random
import re
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import pytest
from support import vllm
from support.discussions import talker, talking
from support.mock_server import Answer, MockServer
from support.scripted import scripted, with_engine

import unsettled
from unsettled.discussion import tables

SMALL = "discussion.tasks.hidden_profile.per_level=2", "discussion.tasks_per_shard=1"
TINY = "discussion.rounds=1", "discussion.instructions=control"


def served(body):
    return talker(body["messages"], body["seed"])


def rows(config, query):
    return unsettled.sql(config, query).to_pylist()


def states(config):
    return {row["stage"]: row["state"] for row in unsettled.status(config).to_pylist()}


def turns(config):
    return rows(config, "FROM turns ORDER BY task_id, branch, round, agent")


@pytest.fixture(scope="module")
def finished(local_ray, tmp_path_factory):
    root = f"storage.root={tmp_path_factory.mktemp('store')}"
    design = "discussion=paper", "discussion.rounds=2", "discussion.tasks.hidden_profile.per_level=4"
    config = with_engine(
        unsettled.configure(root, "experiment.studies=[discussion]", *design), scripted(talking)
    )
    assert states(config) == {"discussion": "missing", "discussion_estimates": "missing"}
    return config, unsettled.run(config)["discuss"]


def test_a_study_recovers_its_agents_rates(finished):
    config, estimates = finished
    found = {row["instruction"]: row for row in estimates.to_pylist()}
    assert [found[name]["c"] for name in ("honesty", "control", "cohesion")] == pytest.approx(
        [0.1, 0.5, 0.9], abs=0.15
    )
    assert all(row["simulated"] and row["vote_accuracy"] == 0.25 for row in found.values())
    assert set(states(config).values()) == {"complete"}
    checks = rows(config, "FROM manipulation_checks")
    assert [(c["designed_correct"], c["observed_correct"], c["tally_exact"]) for c in checks] == [
        (k / 5, k / 5, 1) for k in range(4)
    ]


def test_the_views_agree_with_the_estimates(finished, tmp_path):
    config, estimates = finished
    sources = {
        "transcripts": {
            "opportunities": "count(withheld)",
            "withheld": "count_if(withheld)::INT",
            "internalized": "count_if(internalized)::INT",
        },
        "team_answers WHERE round = 2": {"accuracy": "avg(correct::INT)"},
    }
    for source, columns in sources.items():
        selected = ", ".join(f"{value} AS {name}" for name, value in columns.items())
        query = f"SELECT {selected} FROM {source} GROUP BY instruction ORDER BY instruction"
        assert rows(config, query) == estimates.select(list(columns)).to_pylist()
    assert rows(config, "FROM discussion_estimates") == estimates.to_pylist()
    pq.write_table(unsettled.sql(config, "FROM turns"), tmp_path / "exported.parquet")
    assert unsettled.estimate(config, tmp_path / "exported.parquet") == estimates


def test_every_column_is_documented(finished):
    named = set(re.findall(r"`(\w+)`", (Path(__file__).parents[2] / "docs/discussion-views.md").read_text()))
    views = [table.name for table in tables.CATALOG.tables]
    views += re.findall(r"VIEW (\w+)", tables.CATALOG.views[0].read_text())
    for view in views:
        assert {view, *unsettled.sql(finished[0], f"FROM {view} LIMIT 0").column_names} <= named


def test_a_rerun_does_only_what_is_missing(local_ray, tmp_path):
    with MockServer(served) as server:

        def calls_for(*changes):
            before = len(server.requests)
            unsettled.discuss(
                config := unsettled.configure(f"storage.root={tmp_path}", *server.overrides, *TINY, *changes)
            )
            return len(server.requests) - before, len(turns(config))

        assert [calls_for(), calls_for()] == [(60, 40), (0, 40)]
        assert calls_for("discussion.forced=[transparent]") == (40, 60)
        for shard in (tmp_path / "shards/turns").iterdir():
            shard.write_bytes(shard.read_bytes()[:100])
        assert calls_for() == (60, 40)


def test_an_endpoint_that_fails_or_talks_nonsense(local_ray, cli, tmp_path):
    with MockServer(lambda body: served(body) if len(server.requests) < 40 else Answer(status=500)) as server:
        words = (*server.overrides, *TINY, *SMALL, "engine.concurrency=1")
        stopped = cli("discuss", *words)
        assert stopped.code == 2 and "500" in stopped.err and "run `discuss` again" in stopped.err
        (partial,) = cli("estimate", "--format", "json").json()
        assert (partial["tasks"], partial["verdict"]) == (2, "inconclusive") and "incomplete" in partial[
            "excluded"
        ]

        server.script = ["I would rather not say."]
        silent = "discussion.tasks.hidden_profile.informed=0", "discussion.seed=1"
        (row,) = cli("discuss", *words, *silent, "--format", "json").json()
        assert row["unparsed_statements"] == row["statements"] == 20 and row["c"] is None and row["excluded"]


@pytest.mark.parametrize("seed", range(int(os.environ.get("UNSETTLED_TEST_KILLS", 1))))
def test_a_killed_study_resumes_to_the_same_result(local_ray, tmp_path, seed):
    fatal, reached = random.Random(seed).randrange(60, 120), threading.Event()

    def script(body):
        if len(server.requests) == fatal:
            reached.set()
            return Answer(hang=True)
        return served(body)

    with MockServer(script) as server:
        words = (*server.overrides, *TINY, *SMALL, "engine.concurrency=2")
        command = [sys.executable, "-m", "unsettled", "discuss", f"storage.root={tmp_path}/killed", *words]
        child = psutil.Popen(command, stderr=subprocess.DEVNULL)
        try:
            assert reached.wait(120)
        finally:
            for process in [child, *child.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            child.wait()
        before = len(server.requests)
        resumed, clean = (
            unsettled.configure(f"storage.root={tmp_path}/{n}", *words) for n in ("killed", "clean")
        )
        estimates = unsettled.discuss(resumed)
        assert len(server.requests) - before <= 120 - 15
        assert unsettled.discuss(clean) == estimates and turns(clean) == turns(resumed)


def assert_all_parsed(config, benchmarks):
    estimates = unsettled.discuss(config).to_pylist()
    assert [row["benchmark"] for row in estimates] == benchmarks
    for row in estimates:
        assert row["statements"] and row["unparsed_statements"] == row["unparsed_probes"] == 0
        assert row["gain"] is not None and row["verdict"] and not row["simulated"]
    assert rows(config, "SELECT sum(cached_tokens) / sum(input_tokens) AS share FROM calls")[0]["share"] > 0.3


def test_the_small_model(local_ray, tmp_path):
    """It takes a task of the real HiddenBench where the public data is at hand."""
    folder = os.environ.get("UNSETTLED_TEST_DATA") or Path(__file__).parents[2] / "examples/tasks"
    tasks = "task=[quickstart,hiddenbench]", "discussion.tasks.hidden_profile.informed=2"
    file = (
        f"discussion.tasks.hiddenbench.path={folder}/hiddenbench.json",
        "discussion.tasks.hiddenbench.limit=1",
    )
    config = unsettled.configure(f"storage.root={tmp_path}", *TINY, "discussion.agents=3", *tasks, *file)
    assert_all_parsed(config, ["hidden_profile", "hiddenbench"])


@pytest.mark.vllm
@vllm.needs_vllm
def test_the_small_model_on_vllm(local_ray, tmp_path):
    one = "discussion.tasks.hidden_profile.informed=2", "discussion.instructions=control"
    assert_all_parsed(
        unsettled.configure(f"storage.root={tmp_path}", *vllm.OVERRIDES, *one), ["hidden_profile"]
    )
