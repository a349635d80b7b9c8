import json
from pathlib import Path

import numpy as np
import pytest
from support.release import write_release

import unsettled
from unsettled.early_exit.certification import betting, rule_file

EXAMPLES = Path(__file__).parents[2] / "examples"


def certified(train, tested, saving, limit, error_rate, weights=None):
    """The rules that pass, by the same steps as `certify`."""
    train, tested = (
        betting.Sample(x, np.ones(x.shape[1]) if weights is None else weights) for x in (train, tested)
    )
    stakes, growth = betting.best_stakes(train, limit)
    order = betting.front(growth, saving)
    wealth = betting.Sample(tested.losses[order], tested.weights).log_wealth(stakes[order, None], limit)
    return order[betting.passing(wealth[:, 0], error_rate)]


@pytest.mark.parametrize(("problems", "passes"), [(30, False), (298, False), (310, True)])
def test_one_point_takes_about_three_hundred_problems_without_a_loss(problems, passes):
    found = certified(np.zeros((1, 10_000)), np.zeros((1, problems)), np.ones(1), 0.01, 0.05)
    assert bool(len(found)) == passes


@pytest.mark.parametrize("rescues", [0, 0.05])
@pytest.mark.parametrize("macro", [False, True])
@pytest.mark.parametrize("rules", [1, 40])
def test_it_is_wrong_no_more_often_than_it_says(rescues, macro, rules):
    """Every rule's true drop is exactly the limit, so whatever passes is an error."""
    rng, limit, error_rate, problems, studies = np.random.default_rng(0), 0.03, 0.2, 200, 400
    weights = np.repeat([2.5, 0.625], [40, 160]) if macro else np.ones(problems)
    risk = np.repeat([2 * limit, 0], [40, 160]) if macro else limit  # all of it in the small benchmark

    def draw():  # a problem's seeds all go the same way, which is the worst case
        luck = rng.random((rules, problems))
        return (luck < risk + rescues).astype(float) - (luck > 1 - rescues)

    saving = np.linspace(0.1, 0.5, rules)
    errors = sum(
        len(certified(draw(), draw(), saving, limit, error_rate, weights)) > 0 for _ in range(studies)
    )
    assert errors / studies <= error_rate


def test_it_finds_a_safe_rule_among_unsafe_ones_that_save_more():
    rng, risks = np.random.default_rng(0), np.linspace(0, 0.1, 51)
    found = []
    for _ in range(100):
        train, tested = ((rng.random((51, n)) < risks[:, None]).astype(float) for n in (1500, 1000))
        found.append(risks[certified(train, tested, 0.1 + risks, 0.03, 0.05)].max(initial=-1))
    assert min(found) >= 0
    assert np.mean(np.array(found) >= 0.03) <= 0.05
    assert np.median(found) >= 0.012


def test_a_later_rule_needs_the_problems_that_its_smaller_share_calls_for():
    def only_the_last_is_safe(problems):
        return betting.Sample(np.vstack([np.ones((9, problems)), np.zeros(problems)]), np.ones(problems))

    needed = betting.problems_needed(only_the_last_is_safe(100), 0.01, 0.05)
    for problems, passes in ((needed - 1, False), (needed, True)):
        wealth = only_the_last_is_safe(problems).log_wealth(np.full((10, 1), betting.STAKES[-1]), 0.01)
        assert betting.passing(wealth[:, 0], 0.05).any() == passes


@pytest.mark.usefixtures("local_ray")
def test_from_traces_to_a_rule_file(small, ask, tmp_path):
    small("import", write_release(tmp_path / "release", problems=100))
    refused = small("certify")
    assert refused.code == 0
    assert "not certifiable for a drop below 1 pp at 95% confidence, on 20 problems of dev" in refused.out
    assert all(300 <= needed <= 400 for (needed,) in ask("SELECT problems_needed FROM certificates"))
    assert "no verdict" in small("certify", "gates.min_baseline_correct=21").out
    assert "locked" in small("certify", "certify.test_on=test").err
    assert ask("FROM held_out_replays") == []

    mine = "rules=mine", "--config-dir", EXAMPLES / "conf", f"rules.plugins=[{EXAMPLES / 'my_signal.py'}]"
    assert "repeated_confidence: 6 of 6 pass" in small("sweep", *mine).out
    small("seal", *mine)
    rows = small("certify", *mine, "certify.max_drop_pp=10", "--format", "json").json()
    assert [(row["outcome"], row["tested_on"], row["problems"]) for row in rows] == [
        ("certified", "dev+test", 40)
    ] * 2
    assert ask("SELECT purpose, trajectories FROM held_out_replays") == [("certify", 20)] * 2
    written = rule_file.read(Path(rows[0]["rule_file"]))
    assert (written.model, written.rule().id) == (rows[0]["model"], rows[0]["rule_id"])
    assert (written.certificate.max_drop_pp, written.certificate.weighting) == (10, "pooled")
    assert written.probes.deer.suffix == "\n**Final Answer**\n\\boxed"
    small("confirm", *mine)
    assert ask(
        f"""SELECT 1 - sum(main_tokens + probe_tokens) / sum(baseline_tokens) FROM rule_metrics
            WHERE split <> 'train' AND model = '{written.model}' AND rule_id = '{written.rule_id}'"""
    ) == [(pytest.approx(written.certificate.net_saving),)]


def test_a_rule_file_is_checked_and_runs_no_code(small, release, tmp_path):
    small("import", release)
    (plugin := tmp_path / "signal.py").write_text((EXAMPLES / "my_signal.py").read_text())
    mine = (
        "rules=mine",
        "--config-dir",
        EXAMPLES / "conf",
        f"rules.plugins=[{plugin}]",
        f"certify.folder={tmp_path}",
    )
    assert "no rule" in small("export-rule", "deer(threshold=0.1)", *mine).err
    rule_id = "repeated_confidence(count=2 threshold=0.9)"
    path = Path(small("export-rule", rule_id, *mine, "--format", "json").json()[0]["rule_file"])
    written = rule_file.read(path)
    assert (written.certificate, written.rule([plugin]).id) == (None, rule_id)
    with pytest.raises(unsettled.InputError, match="family must be one of"):
        written.rule()
    plugin.write_text(plugin.read_text().replace("min(", "max("))
    with pytest.raises(unsettled.InputError, match="has changed"):
        written.rule([plugin])
    content = json.loads(path.read_text())
    path.write_text(json.dumps(content | {"grid": {"family": "deer", "threshold": 0.5}}))
    with pytest.raises(unsettled.InputError, match="edited"):
        rule_file.read(path).rule()
    path.write_text(json.dumps(content)[:-9])
    with pytest.raises(unsettled.InputError, match="not a rule file"):
        rule_file.read(path)


def test_a_family_designed_on_dev_is_not_certified_on_it():
    assert unsettled.configure("experiment=frontier").certify.test_on == "test"
