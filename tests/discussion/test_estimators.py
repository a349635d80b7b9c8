from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from scipy import stats
from scipy.special import expit
from support.discussions import simulated_log

from unsettled.config import configure
from unsettled.discussion.estimation import logs, posteriors
from unsettled.discussion.estimation.analysis import analyse
from unsettled.discussion.estimation.correlation import spearman
from unsettled.discussion.estimation.decomposition import decompose
from unsettled.discussion.estimation.intervals import Estimate, paired_difference, wilson
from unsettled.discussion.estimation.tally import Flow, TaskFlow
from unsettled.discussion.theory.rates import Rates, critical_rate


@pytest.fixture(scope="module")
def settings():
    return configure("estimate.sweeps=600").estimate


def results(rows, settings):
    return analyse(logs.turns(("row", logs.TurnRow(**row)) for row in rows), settings, "the log")


def estimate(rates, settings, seed=0, **design):
    (row,) = results(simulated_log(rates, np.random.default_rng(seed), **design), settings)[
        "estimates"
    ].to_pylist()
    return row


def test_hierarchical_rate():
    weights = posteriors.mean_rate(Counter([(1, 4), (4, 5), (0, 3), (6, 6), (3, 8)]))
    found = Estimate.on_grid(posteriors.MEANS, weights)
    assert found.value == approx(0.5206, abs=1e-4)
    assert found[1:] == approx((0.26, 0.76), abs=0.005)


def test_net_correction():
    flows = {
        Flow(False, correct, 0.5, flipped): n
        for correct, flips in ((False, 10), (True, 2))
        for flipped, n in ((True, flips), (False, 40 - flips))
    }
    assert posteriors.point_gamma(np.array([10, 20, 2, 20])) == approx(0.4)
    assert posteriors.FlowPosterior(flows).gamma.value == approx(0.3772, abs=1e-4)
    assert posteriors.FlowPosterior(flows, 0.5).gamma.value == approx(0.3451, abs=1e-4)


def test_tempering_answers_to_flips_that_cluster_in_tasks():
    flows = {Flow(False, c, 0.5, f): n for c, f, n in ((0, 1, 100), (0, 0, 300), (1, 1, 20), (1, 0, 380))}
    posterior, rng = posteriors.FlowPosterior(flows), np.random.default_rng(0)
    clustered = {TaskFlow(20, 10, 1, 10): 5, TaskFlow(0, 10, 1, 10): 15}
    assert posteriors.tempering(posterior, clustered, 600, rng) < 0.1
    assert posteriors.tempering(posterior, {TaskFlow(5, 10, 1, 10): 20}, 600, rng) == 1


def test_intervals():
    assert wilson(30, 120)[1:] == approx((0.1811, 0.3344), abs=1e-4)
    assert wilson(0, 10)[1:] == approx((0, 0.2775), abs=1e-4)
    unchanged = paired_difference(0, 0, 30)
    assert unchanged.value == 0 and unchanged.low < -0.05 < 0.05 < unchanged.high


def test_spearman_handles_ties_as_scipy_does():
    x, y = np.random.default_rng(0).integers(0, 6, (2, 40)).astype(float)
    assert spearman(x, y) == approx(stats.spearmanr(x, y).statistic)
    assert spearman(x, np.ones(40)) is None


def test_intervals_cover_the_truth_over_varied_studies(settings):
    rng, covered, studies = np.random.default_rng(0), Counter(), 200
    for seed in range(studies):
        rates = Rates(*rng.uniform((0.1, 0.1, 0.3, 0.55), (0.85, 0.9, 0.9, 0.95)))
        row = estimate(rates, replace(settings, prediction_draws=20), seed, options=2 + seed % 2)
        truth = {
            "c": rates.c,
            "a": rates.a,
            "gamma": rates.gamma,
            "c_star": critical_rate(rates.gamma, rates.a),
        }
        covered.update(
            name for name, value in truth.items() if row[f"{name}_low"] <= value <= row[f"{name}_high"]
        )
    print({name: count / studies for name, count in covered.items()})
    assert all(covered[name] >= 0.9 * studies for name in ("c", "a", "gamma", "c_star"))


def test_errors_are_of_the_published_size(settings):
    rates = Rates(0.5, 0.5, 0.6, 0.8)
    rows = [estimate(rates, settings, seed) for seed in range(100)]
    truth = {"c": 0.5, "a": 0.5, "gamma": 0.36, "c_star": 0.36 / 0.86}
    errors = [np.sqrt(np.mean([(row[name] - value) ** 2 for row in rows])) for name, value in truth.items()]
    assert errors == approx([0.022, 0.035, 0.049, 0.041], rel=0.25)
    assert (
        sum(r["predicted_accuracy_low"] <= r["accuracy"] <= r["predicted_accuracy_high"] for r in rows) >= 90
    )


@pytest.mark.parametrize(
    ("rates", "verdict", "regime", "cause"),
    [
        (Rates(0.1, 0.3, 0.9, 0.9), "helps", "below threshold", None),
        (Rates(0.95, 0.9, 0.9, 0.9), "no gain shown", "above threshold", "conversion"),
        (Rates(0.95, 0.3, 0.7, 0.9), "no gain shown", "above threshold", "silence"),
        (Rates(0.2, 0.5, 0.9, 0.1), "hurts", "above threshold", "weak correction"),
    ],
)
def test_verdicts(settings, rates, verdict, regime, cause):
    row = estimate(rates, settings, tasks=240)
    assert (row["verdict"], row["regime"], row["cause"]) == (verdict, regime, cause)


def test_a_small_study_at_the_threshold_is_inconclusive(settings):
    row = estimate(Rates(0.42, 0.5, 0.6, 0.8), settings, tasks=12)
    assert row["margin_low"] < 0 < row["margin_high"]
    assert (row["verdict"], row["regime"], row["strength"]) == ("inconclusive", "inconclusive", "weak")


def test_tied_and_majority_rounds_give_the_same_reconsideration(settings):
    row = estimate(Rates(0.3, 0.5, 0.6, 0.8), settings, tasks=800)
    assert (row["rho_tied"], row["rho_majority"]) == approx((0.6, 0.6), abs=0.07)


def test_large_teams_are_predicted_too(settings):
    row = estimate(Rates(0.1, 0.2, 0.9, 0.9), settings, size=9, peers=3, rounds=5)
    assert row["accuracy"] > 0.15
    assert row["predicted_accuracy_low"] <= row["accuracy"] <= row["predicted_accuracy_high"]


def test_one_peer_has_no_threshold(settings):
    row = estimate(Rates(0.5, 0.5, 0.6, 0.8), settings, peers=1)
    assert row["c"] == approx(0.5, abs=0.06) and row["c_star"] is None
    assert any("one visible peer" in reason for reason in row["reasons"])


def test_comparisons_across_settings(settings):
    rng = np.random.default_rng(0)
    rows = [
        row
        for model, base in (("bold", -1.5), ("plain", 0), ("meek", 1.5))
        for branch, shift in (("A0", -0.5), ("C0", 0), ("C4", 0.5))
        for row in simulated_log(Rates(expit(base + shift), 0.5, 0.8, 0.9), rng, branch=branch, model=model)
    ]
    found = {name: table.to_pylist() for name, table in results(rows, settings).items()}
    (ranked,) = found["correlations"]
    assert ranked["settings"] == 9 and ranked["spearman_high"] < 0 and ranked["split_half"] < -0.6
    shares = {row["component"]: row for row in found["shares"]}
    assert shares["model"]["share"] > 0.6
    assert shares["benchmark"]["share"] is None and shares["benchmark"]["reason"]


@pytest.mark.parametrize("method", ["normal", "binomial"])
def test_the_decomposition_recovers_known_effects(settings, method):
    rng = np.random.default_rng(0)
    models, benchmarks = np.linspace(-1.5, 1.5, 6), np.linspace(-0.6, 0.6, 3)
    instructions = {"control": 0, "honesty": -0.8, "cohesion": 1.0}
    rows, counts = [], []
    for m, b in np.ndindex(6, 3):
        for instruction, kappa in instructions.items():
            withheld = rng.binomial(6, expit(models[m] + benchmarks[b] + kappa + rng.normal(0, 0.3, 40)))
            counts.append(Counter((k, 6) for k in withheld.tolist()))
            c = Estimate.on_grid(posteriors.MEANS, posteriors.mean_rate(counts[-1]))
            rows.append({"model": f"m{m}", "benchmark": f"b{b}", "instruction": instruction} | c.columns("c"))
    shares, effects = decompose(rows, counts, replace(settings, decomposition=method))
    effect = {row["level"]: row["effect_logit"] for row in effects}
    assert [effect[name] for name in instructions] == approx(list(instructions.values()), abs=0.15)
    assert effect["m5"] - effect["m0"] == approx(3, abs=0.5)
    share = {row["component"]: row["share"] for row in shares}
    assert sum(share.values()) == approx(1)
    assert share["model"] > share["instruction"] > share["benchmark"] > share["setting"]
