"""Intervals over problems."""

import numpy as np
import pytest

from unsettled.early_exit.diagnostics.intervals import Ratios, macro_interval


def drop(*benchmarks):
    """Each benchmark is [environments, problems] of 1 (lost), 0 or -1 (rescued)."""
    ratios = [Ratios(100.0 * np.array(b)[..., None], np.ones(np.shape(b))) for b in benchmarks]
    return macro_interval(ratios, -100, 100)[:, 0]


@pytest.mark.parametrize("seeds", [1, 16])
def test_thirty_problems_without_a_loss_are_not_within_one_point(seeds):
    value, low, high = drop(np.zeros((seeds, 30)))
    assert value == 0
    assert (low, high) == pytest.approx((-7, 7), abs=1)


def test_copies_of_a_problem_add_no_evidence_and_new_problems_do():
    lost = np.array([[1] * 10 + [0] * 90])
    once, copied, more = (drop(np.tile(lost, times)) for times in ((1, 1), (9, 1), (1, 9)))
    assert copied == pytest.approx(once)
    assert np.ptp(more) == pytest.approx(np.ptp(once) / 3, rel=0.15)


def test_benchmarks_weigh_alike_and_the_interval_holds_its_estimate():
    assert drop([[1, 0]], [[0] * 200])[0] == 25
    assert drop(np.ones((1, 30)))[[0, 2]].tolist() == [100, 100]


@pytest.mark.parametrize("rates", [(0.01, 0.01), (0.02, 0.15), (0.3, 0.3)])
def test_coverage_with_one_small_benchmark_and_correlated_seeds(rates):
    rng = np.random.default_rng(1)
    studies = 200  # side by side, as if they were figures of one study
    benchmarks = []
    for problems, rate in zip((100, 6), rates, strict=True):
        fragile = rng.random((problems, studies)) < 2 * rate
        lost = fragile & (rng.random((3, problems, studies)) < 0.5)
        benchmarks.append(Ratios(100.0 * lost, np.ones((3, problems))))
    _, low, high = macro_interval(benchmarks, -100, 100)
    truth = 100 * np.mean(rates)
    assert np.mean((low <= truth) & (truth <= high)) >= 0.93
