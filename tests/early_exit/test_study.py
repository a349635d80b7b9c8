"""Sweep, seal and confirmation on a small made-up release, on real Ray."""

import json
import shutil

import duckdb
import pytest
from support.release import LLAMA, MODELS, RESULTS, save, write_release

pytestmark = pytest.mark.usefixtures("local_ray")


@pytest.fixture
def swept(small, release):
    assert small("import", release).code == 0
    finished = small("sweep")
    assert finished.code == 0, finished.err
    return finished


def states(small, *overrides):
    return {row["stage"]: row["state"] for row in small("status", *overrides, "--format", "json").json()}


def test_the_whole_study(small, ask, swept, tmp_path):
    assert "deer: 8 of 14 pass" in swept.out
    assert ask("SELECT DISTINCT split FROM rule_metrics ORDER BY 1") == [("dev",), ("train",)]
    assert ask("SELECT count(*) FROM grades WHERE problem_id % 5 = 4") == [(0,)]
    assert states(small) == {
        "traces": "complete",
        "sweep": "complete",
        "seal": "missing",
        "confirm": "missing",
    }
    for command in ("seal", "seal", "confirm", "confirm"):
        finished = small(command)
        assert finished.code == 0, finished.err
    assert "test: confirmed" in finished.out
    assert f"{LLAMA}: absent" in finished.out
    assert ask("SELECT (SELECT count(*) FROM seals), (SELECT count(*) FROM held_out_replays)") == [(1, 1)]
    assert set(states(small).values()) == {"complete"}

    plain = duckdb.connect()
    plain.execute((tmp_path / "store/experiments/paper/views.sql").read_text())
    assert plain.execute("FROM rule_summary ORDER BY ALL").fetchall() == ask("FROM rule_summary ORDER BY ALL")


def test_confirm_needs_a_seal(small, ask, swept):
    finished = small("confirm")
    assert finished.code == 2
    assert "unsettled seal" in finished.err
    assert ask("FROM rule_metrics WHERE split = 'test'") == []


def test_confirm_names_what_changed_since_the_seal(small, ask, swept, tmp_path):
    small("seal")
    verdicts = tmp_path / "verdicts.csv"
    verdicts.write_text("benchmark,problem_id,answer,correct\namc23,3,999,true\n")
    for override, what in {
        "rules.grids.deer.threshold=[0.9]": "rules",
        "rules.schedules.conclusion.gap=64": "rules",
        "rules.budget=1000": "budgets",
        "gates.limits.balanced.max_drop_pp=2.5": "gates",
        "grading.timeout_s=9": "grader",
        f"grading.verdicts={verdicts}": "supplied verdicts",
    }.items():
        finished = small("confirm", override)
        assert finished.code == 2
        assert f": {what}" in finished.err
        assert "`unsettled seal`" in finished.err
        assert small("seal", override).code == 2
        assert states(small, override)["seal"] == "stale"
    assert ask("FROM held_out_replays") == []


def test_editing_a_reference_breaks_the_seal(small, swept, release):
    small("seal")
    for path in [*release.rglob("traj/problem_4.json"), *release.rglob("test.jsonl")]:
        path.write_text(path.read_text().replace(": 5.0", ": 6.0"))
    assert small("import", release).code == 0
    assert "problems and references" in small("confirm").err


def test_a_changed_setting_never_mixes_with_old_rows(small, ask, swept):
    change = "rules.grids.deer.threshold=[0.9]"
    for step in (["seal"], ["confirm"], ["sweep", change]):
        assert small(*step).code == 0
    assert ask("SELECT DISTINCT rule_id, split FROM rule_metrics WHERE rule_id LIKE 'deer%' ORDER BY 2") == [
        ("deer(threshold=0.9)", "dev"),
        ("deer(threshold=0.9)", "train"),
    ]
    assert ask("FROM selections") == []
    assert small("seal", change).code == small("confirm", change).code == 0
    assert ask("SELECT (SELECT count(*) FROM seals), (SELECT count(*) FROM held_out_replays)") == [(2, 2)]


def test_a_missing_environment_gives_no_verdict(small, ask, release):
    shutil.rmtree(release / RESULTS / "governor_v2/development__m1__amc23__seed_42")
    assert small("import", release).code == 0
    finished = small("sweep")
    assert finished.code == 2
    assert "Qwen-7B on amc23, seed 42, dev has 0 of 4" in finished.err
    assert ask("FROM gate_results") == ask("FROM rule_summary") == []
    assert small("seal").code == 2
    assert states(small)["traces"] == "partial"


def test_an_unseen_model_can_be_added_under_the_seal(small, ask, swept, tmp_path):
    small("seal")
    small("confirm")
    small("import", write_release(tmp_path / "clone", models=MODELS | {LLAMA: "heldout_architecture"}))
    assert small("confirm").code == 0
    assert ask("SELECT DISTINCT scope FROM rule_summary ORDER BY 1") == [
        (LLAMA,),
        ("dev",),
        ("test",),
        ("train",),
    ]
    assert ask("SELECT trajectories FROM held_out_replays ORDER BY replayed_at") == [(8,), (12,)]


def test_too_little_evidence_gives_no_verdict(small, ask, release):
    small("import", release)
    for command in ("sweep", "seal", "confirm"):
        finished = small(command, "gates.min_baseline_correct=9")
        assert finished.code == 0
    assert "no verdict. The model is right on 8 of 8" in finished.out
    assert ask("SELECT DISTINCT scope FROM gate_results") == [("train",)]


def test_a_bank_that_was_not_recorded_is_named(small, release):
    shutil.rmtree(release / RESULTS / "related_work")
    small("import", release)
    assert "for deer rules that read the deer bank: it was not recorded" in small("sweep").out


def test_supplied_verdicts_take_precedence_and_each_pair_is_graded_once(small, ask, swept, tmp_path):
    graded = sorted((tmp_path / "store/shards/verdicts").iterdir())
    save(tmp_path / "v.jsonl", {"benchmark": "AMC23", "problem_id": 3, "answer": " 999", "correct": True})
    assert small("sweep", f"grading.verdicts={tmp_path / 'v.jsonl'}").code == 0
    assert ask("SELECT problem_id, correct FROM grades WHERE judge = 'supplied'") == [(3, True)]
    assert sorted((tmp_path / "store/shards/verdicts").iterdir()) == graded


def test_a_value_exactly_on_a_limit_passes(small, ask, release):
    # 1 - 0.9 is below 0.1 in floating point.
    for path in release.rglob("problem_*.json"):
        record = json.loads(path.read_text()) | {"tokens_used": 1320, "main_token_count_recorded": 1320}
        record["probes"] = [
            p | {"token_position": 1152, "probe_out_tokens": 36} for p in record.get("probes", [])[-1:]
        ]
        save(path, record)
    shutil.rmtree(release / RESULTS / "related_work")
    small("import", release)
    assert small("sweep").code == 0
    assert ask("SELECT DISTINCT net_saving FROM gate_results WHERE passed AND gate = 'conservative'") == [
        (0.1,)
    ]


def test_a_damaged_shard_is_named_and_a_rerun_mends_it(small, ask, swept, tmp_path):
    before = ask("FROM rule_summary ORDER BY ALL")
    lost, cut = sorted((tmp_path / "store/shards/rule_metrics").iterdir())[:2]
    lost.unlink()
    cut.write_bytes(cut.read_bytes()[:100])
    assert small("sql", "FROM rule_summary").code == 2
    assert states(small)["sweep"] == "damaged"
    assert small("sweep").code == 0
    assert ask("FROM rule_summary ORDER BY ALL") == before


def test_a_plug_in_may_reuse_the_name_of_a_column_and_live_under_home(
    small, ask, release, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "own.py").write_text(
        "from unsettled.early_exit.rules.families import signal\n"
        "@signal(bank='deer')\n"
        "def own(probes, certainty, window_size): return probes.confidence[-1] > certainty"
    )
    grid = "+rules.grids.own={family:own,certainty:0.9,window_size:2.5,threshold:1}"
    small("import", release)
    finished = small("sweep", "rules.plugins=['~/own.py']", grid)
    assert finished.code == 0, finished.err
    assert ask("SELECT certainty, window_size, threshold FROM rules WHERE family = 'own'") == [
        (None, None, 1)
    ]


def test_without_probes_the_baseline_is_unknown_and_not_zero(small, ask, release):
    shutil.rmtree(release / RESULTS / "related_work")
    small("import", release)
    finished = small("sweep", "rules.grids.consensus=null", "rules.grids.single_probe=null")
    assert "dev: no verdict. It lacks the probes" in finished.out
    assert ask("SELECT DISTINCT state, baseline_correct, baseline_accuracy FROM scopes") == [
        ("unprobed", None, None)
    ]


def test_verdicts_on_an_unknown_benchmark_are_named(small, swept, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "v.csv").write_text("benchmark,problem_id,answer,correct\nAMC-23,3,999,true\n")
    finished = small("sweep", "grading.verdicts=~/v.csv")
    assert finished.code == 0
    assert "Verdicts on amc-23 go unused" in finished.err


def test_a_forgotten_setting_is_pointed_out(small, cli, swept):
    assert "also holds paper" in cli("sql", "FROM trajectories").err
    assert "also holds paper" in cli("sweep").err
    assert small("sql", "FROM trajectories").err == ""
    small("seal")
    assert "Testing on dev alone" in small("certify", "rules.grids.deer.threshold=0.9").err
