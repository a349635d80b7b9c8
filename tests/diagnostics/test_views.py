"""The stage and its views on a small made-up release, on real Ray."""

import csv
import json
import re
import shutil
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import pytest
from support.release import RESULTS, SMALL, save, write_release

import unsettled
from unsettled.api.workspace import open_store, views
from unsettled.early_exit import traces
from unsettled.early_exit.diagnostics.tables import CATALOG

ROOT = Path(__file__).parents[2]
QUERIES = sorted((ROOT / "storage/queries").glob("*.sql"))
VIEWS = [table.name for table in CATALOG.tables] + [
    name for path in CATALOG.views for name in re.findall(r"REPLACE VIEW (\w+)", path.read_text())
]
FORMULA = '=HYPERLINK("x")'


@pytest.fixture(scope="module")
def imported(tmp_path_factory, local_ray):
    """With a boundary bank and a second wording on dev, and a wrong answer that looks like a formula."""
    folder = tmp_path_factory.mktemp("small")
    release = write_release(folder / "release")
    for path in (release / RESULTS).glob("governor_v2/development*/dense_simple32/probes/*.json"):
        record = json.loads(path.read_text().replace('"999"', json.dumps(FORMULA)))
        save(path, record)
        if record["problem_id"] % 5 == 3:
            other = [p | {"probe_answer": "0"} if p["token_position"] == 64 else p for p in record["probes"]]
            for bank, probes in (("boundary_simple32", record["probes"][::5]), ("dense_certaindex32", other)):
                save(path.parents[2] / bank / "probes" / path.name, record | {"probes": probes})
    config = unsettled.configure(*SMALL, f"storage.root={folder / 'store'}")
    unsettled.import_release(config, release)
    unsettled.sweep(config)
    return folder / "store"


class Study:
    def __init__(self, root, *overrides):
        self.words = (*SMALL, f"storage.root={root}", *overrides)
        self.config = unsettled.configure(*self.words)

    def run(self, *steps):
        for step in steps:
            getattr(unsettled, step)(self.config)
        return self

    def ask(self, query):
        return [tuple(row.values()) for row in unsettled.sql(self.config, query).to_pylist()]

    def held_out_views(self):
        """Those with a row from the test split."""
        with views(self.config) as connection:
            held_out = "FROM {} AS row WHERE regexp_matches(row::TEXT, ': test[,}}]|/45/') LIMIT 1"
            return {view for view in VIEWS if connection.sql(held_out.format(view)).fetchall()}


@pytest.fixture
def copy(imported, tmp_path):
    return lambda *overrides: Study(shutil.copytree(imported, tmp_path / "copy"), *overrides)


@pytest.fixture(scope="module")
def confirmed(imported, tmp_path_factory):
    root = shutil.copytree(imported, tmp_path_factory.mktemp("confirmed") / "store")
    return Study(root).run("seal", "confirm", "diagnose")


def test_an_empty_store_has_every_view_and_the_page_names_every_column(tmp_path):
    page, study = (ROOT / "docs/diagnostics.md").read_text(encoding="utf-8"), Study(tmp_path)
    with views(study.config) as connection:
        for view in VIEWS:
            rows = connection.sql(f"FROM {view}")
            assert rows.fetchall() == []
            assert [name for name in (view, *rows.columns) if f"`{name}`" not in page] == []
        assert [connection.sql(path.read_text()).fetchall() for path in QUERIES] == [[]] * len(QUERIES)


def test_every_view_and_example_query_has_rows(confirmed):
    with views(confirmed.config) as connection:
        empty = [view for view in VIEWS if not connection.sql(f"FROM {view}").fetchall()]
        assert empty == ["error_labels", "label_agreement"]
        for path in QUERIES:
            assert connection.sql(path.read_text()).fetchall(), path
            assert f"`{path.name}`" in (ROOT / "storage/README.md").read_text()


def test_held_out_rows_wait_for_confirmation_and_the_replay_is_logged(copy, confirmed):
    study = copy().run("seal", "diagnose")
    assert study.held_out_views() == set()
    assert study.ask("FROM held_out_replays") == []
    study.run("confirm", "diagnose", "diagnose")
    assert study.held_out_views() >= {
        "headline_stops",
        "first_consensus",
        "oracle",
        "transfer",
        "graded_probes",
    }
    assert study.ask("SELECT purpose FROM held_out_replays ORDER BY replayed_at") == [
        ("confirm",),
        ("diagnose",),
    ]

    changed = Study(study.config.storage.root, "rules.grids.deer.threshold=[0.9]")
    with pytest.raises(unsettled.InputError, match="changed since the last sweep: rules"):
        changed.run("diagnose")
    assert changed.run("sweep").held_out_views() == set()
    assert changed.run("diagnose").held_out_views() == set()


def test_only_selected_rules_and_controls_meet_held_out_data(copy):
    study = copy("gates.confirm=selected", "gates.select_on=train+dev")
    study.run("sweep", "seal", "confirm", "diagnose")
    replayed = "SELECT DISTINCT rule_id FROM {} WHERE split = 'test' ORDER BY ALL"
    assert study.ask(replayed.format("rule_stops")) == study.ask(replayed.format("rule_metrics"))
    assert not study.held_out_views() & {"first_consensus", "consensus_timing"}
    assert study.ask("FROM window_sweep ANTI JOIN selections USING (rule_id) WHERE scope = 'test'") == []
    assert study.ask("SELECT DISTINCT problems FROM rule_intervals WHERE scope = 'train+dev'") == [(16,)]
    assert_figures_match_the_sweep(study)


def assert_figures_match_the_sweep(study):
    for ours in ("rule_intervals", "(FROM rule_variants WHERE variant = 'budget' AND budget_share = 1)"):
        names = ("drop_pp", "net_saving", "gross_saving")
        gap = ", ".join(f"max(abs(a.{name} - b.{name}))" for name in names)
        assert (
            max(study.ask(f"SELECT {gap} FROM {ours} a JOIN rule_summary b USING (rule_id, scope)")[0]) < 1e-9
        )


def test_stops_add_up_to_the_sweep(confirmed):
    assert_figures_match_the_sweep(confirmed)
    place = "rule_id, model, benchmark, seed, split"
    ours = "count(position), count_if(correct), count_if(outcome = 'lost'), sum(main_tokens + probe_tokens)"
    theirs = "stopped, correct, lost, main_tokens + probe_tokens FROM rule_metrics SEMI JOIN headline_stops"
    assert confirmed.ask(
        f"SELECT {place}, {ours} FROM headline_stops GROUP BY ALL ORDER BY ALL"
    ) == confirmed.ask(f"SELECT {place}, {theirs} USING (rule_id) ORDER BY ALL")
    pooled = "max(abs(a.pooled_drop_pp - b.pooled_drop_pp)) FROM rule_intervals a JOIN rule_weighting b"
    assert confirmed.ask(f"SELECT {pooled} USING (rule_id, scope)")[0][0] < 1e-9
    assert (
        confirmed.ask("SELECT max(abs(gap - statistic - positions - probing_cost)) FROM gap_split")[0][0]
        < 1e-9
    )


def test_another_budget_equals_a_sweep_at_that_budget(copy):
    figures = "rule_id, round(drop_pp, 8), round(net_saving, 8), positive_share"
    deer = "scope = 'dev' AND rule_id LIKE 'deer%'"
    study = copy("rules.budget=4096").run("sweep", "diagnose")
    halved = study.ask(
        f"SELECT {figures} FROM rule_variants WHERE {deer} AND budget_share = 0.5 ORDER BY ALL"
    )
    shorter = Study(study.config.storage.root, "rules.budget=2048", "gates.min_baseline_correct=1")
    shorter.run("sweep", "diagnose")
    assert halved == shorter.ask(f"SELECT {figures} FROM rule_summary WHERE {deer} ORDER BY ALL")
    cut_off = "SELECT DISTINCT tokens, final_answer, correct FROM baselines WHERE NOT finished"
    assert shorter.ask(cut_off) == [(2048, None, False)]


def test_trajectory_views_against_plain_loops(confirmed):
    streams = defaultdict(list)
    for name, tokens, final, *probe in confirmed.ask(
        "SELECT trajectory_id, tokens, final_answer, position, answer FROM probes JOIN trajectories "
        "USING (trajectory_id) WHERE bank = 'dense' AND split = 'dev' ORDER BY position"
    ):
        streams[name, tokens, final].append(probe)
    skipped, abandoned, oracle = [], 0, defaultdict(list)
    for (name, tokens, final), probes in streams.items():
        i = next(i for i in range(2, len(probes)) if len({a for _, a in probes[i - 2 : i + 1]}) == 1)
        skipped.append(tokens - probes[i][0])
        abandoned += probes[i][1] != final
        oracle[name.rpartition("/")[0]].append((next(at for at, a in probes if a == final) + 4, tokens))
    sums = "sum(stops), sum(abandoned), round(sum(stops * tokens_skipped)), min(recovery)"
    assert confirmed.ask(f"SELECT {sums} FROM first_consensus WHERE scope = 'dev'") == [
        (8, abandoned, sum(skipped), 1)
    ]
    savings = [1 - sum(p for p, _ in rows) / sum(t for _, t in rows) for rows in oracle.values()]
    assert confirmed.ask("SELECT net_saving FROM oracle WHERE scope = 'dev'")[0][0] == pytest.approx(
        sum(savings) / 2
    )
    agreeing = (
        "SELECT probes, sum(agreeing) FROM end_state_agreement WHERE scope = 'dev' GROUP BY 1 ORDER BY 1"
    )
    assert confirmed.ask(agreeing) == [("all", 0), ("last_five", 8)]
    differing = (
        "SELECT tenth, round(positions * disagreement) FROM wording_sensitivity WHERE disagreement > 0"
    )
    assert confirmed.ask(differing) == [(1, 8)]


def test_traces_with_deer_trials_alone(copy):
    store = open_store((study := copy()).config)
    stored = store.manifest(traces.STAGE)
    kept = (shard for shard in stored.shards if shard.labels.get("bank", "deer") == "deer")
    store.publish(replace(stored, shards=tuple(kept)))
    study.run("sweep", "diagnose")
    assert study.ask("SELECT DISTINCT family FROM headline_figures") == [("deer",)]
    for view in ("first_consensus", "window_sweep", "oracle", "gap_split", "end_state_agreement"):
        assert study.ask(f"FROM {view}") == []
    with pytest.raises(unsettled.InputError, match="no stops on dev"):
        unsettled.wrong_stops(study.config)


def test_diagnose_needs_a_sweep_and_replaces_a_lost_shard(copy, cli):
    study = copy()
    root = Path(study.config.storage.root)
    assert "deer(threshold=" in cli("diagnose", *study.words).out
    before = study.ask("FROM rule_stops ORDER BY ALL")
    next(root.glob("shards/rule_stops/*")).write_bytes(b"")
    assert study.run("diagnose").ask("FROM rule_stops ORDER BY ALL") == before
    (root / "experiments/paper/manifests/sweep.json").unlink()
    assert "Run `unsettled sweep` first" in cli("diagnose", *study.words).err


def test_a_sheet_goes_out_safe_and_comes_back(copy, cli, tmp_path):
    study, path = copy(), tmp_path / "stops.csv"
    assert cli("taxonomy", "export", path, "--sample", 5, "--first-pass", *study.words).code == 0
    rows = list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))
    assert {(row["stop_answer"], row["automatic_label"], row["label"]) for row in rows} == {
        (f"'{FORMULA}", "D", "")
    }
    assert all(row["probes"].startswith(f"'{FORMULA} ×3 [stop] ") for row in rows)
    again = unsettled.wrong_stops(study.config, sample=5)
    assert again["trajectory_id"].to_pylist() == [row["trajectory_id"] for row in rows]
    assert "automatic_label" not in again.column_names

    labelled = path.read_text(encoding="utf-8").replace(",D,,\n", ",D,e,\n")
    path.write_text(labelled, encoding="utf-8")
    assert "may hold labels" in cli("taxonomy", "export", path, *study.words).err
    assert unsettled.read_labels(study.config, [path])["stops"].to_pylist() == [0, 0, 0, 0, 5]
    for words, cause in {
        ("--scope", "test"): "no stops on test",
        ("--rule", "nothing"): "was not diagnosed",
        ("--sample", "0"): "from 1 up",
    }.items():
        finished = cli("taxonomy", "export", tmp_path / "other.csv", *words, *study.words)
        assert (finished.code, cause in finished.err) == (2, True)
    assert not (tmp_path / "other.csv").exists()
