"""The paper's figures, on its released traces."""

import shutil
from pathlib import Path

import pytest

import unsettled

pytestmark = pytest.mark.usefixtures("local_ray")
UNSEEN = "deepseek-ai/DeepSeek-R1-Distill-Qwen-32B"


@pytest.fixture(scope="module")
def study(paper_store, tmp_path_factory):
    root = shutil.copytree(paper_store, tmp_path_factory.mktemp("paper") / "storage")

    def run(*overrides):
        config = unsettled.configure("experiment=paper", f"storage.root={root}", *overrides)
        for step in (unsettled.sweep, unsettled.seal, unsettled.confirm):
            step(config)
        return lambda query: [tuple(row.values()) for row in unsettled.sql(config, query).to_pylist()]

    return run


def passing(ask, scope, family):
    query = f"SELECT passing FROM gate_outcomes JOIN gates USING (gate) WHERE scope = '{scope}' AND family = "
    return [count for (count,) in ask(f"{query} '{family}' ORDER BY rank")]


def least_drops(ask):
    consensus = "rule_summary JOIN rules USING (rule_id) WHERE scope = 'dev' AND family = 'consensus'"
    return [ask(f"SELECT min(drop_pp) FROM {consensus} AND net_saving >= {s}")[0][0] for s in (0.1, 0.2, 0.3)]


def test_the_authors_verdicts_give_every_row_exactly(study, public_data):
    expected = public_data / "expected"
    ask = study(f"grading.verdicts={expected / 'authors_verdicts.parquet'}")
    for family, count, where in (("consensus", 221_760, "true"), ("deer", 756, f"model <> '{UNSEEN}'")):
        theirs = f"FROM '{expected / family}_metrics.parquet'"
        columns = ", ".join(name for name, *_ in ask(f"DESCRIBE {theirs}"))
        ours = f"SELECT {columns} FROM rule_metrics JOIN rules USING (rule_id) WHERE family = '{family}'"
        ours += f" AND {where}"
        counts = (f"(SELECT count(*) FROM ({rows}))" for rows in (ours, theirs, f"{ours} INTERSECT {theirs}"))
        assert ask(f"SELECT {', '.join(counts)}") == [(count, count, count)]
    assert least_drops(ask) == pytest.approx([2.66, 6.17, 11.76], abs=0.005)
    assert passing(ask, "dev", "consensus") == [0, 0, 0]
    assert passing(ask, "train", "consensus")[0] == 478
    assert passing(ask, "test", "consensus")[0] == 484
    assert passing(ask, UNSEEN, "consensus") == [0, 4, 6]


def test_our_grader_reaches_the_papers_finding(study):
    ask = study()
    assert passing(ask, "dev", "consensus") == [0, 0, 0]
    assert all(passing(ask, "dev", "deer"))
    assert ask("SELECT baseline_accuracy FROM scopes WHERE scope = 'dev'")[0][0] == pytest.approx(
        0.8344, abs=0.003
    )
    assert least_drops(ask) == pytest.approx([2.77, 6.39, 11.93], abs=0.2)
    deer = "rule_summary JOIN rules USING (rule_id) WHERE scope = 'dev' AND threshold IN (0.97, 0.99, 0.995)"
    drops, savings = zip(*ask(f"SELECT drop_pp, net_saving FROM {deer} ORDER BY threshold"), strict=True)
    assert drops == pytest.approx([2.86, 1.19, 0.50], abs=0.2)
    assert savings == pytest.approx([0.319, 0.296, 0.282], abs=0.0005)
    assert ask("FROM grades WHERE outcome = 'timeout'") == []


def test_the_frontier_gives_its_published_figures(study):
    ask = study("experiment=frontier")
    ((rule,),) = ask("SELECT rule_id FROM selections")
    assert f"`{rule}`" in (Path(__file__).parents[2] / "docs/frontier.md").read_text(encoding="utf-8")
    figures = "SELECT scope, round(100 * net_saving, 1), round(drop_pp, 2) FROM rule_summary"
    figures += " JOIN selections USING (rule_id)"
    assert {("train+dev", 37.4, 0.09), ("test", 38.0, 0.01), (UNSEEN, 28.6, 1.61)} <= set(ask(figures))
    assert ask("SELECT rules FROM held_out_replays") == [(1 + 14,)]
