import numpy as np
from pytest import approx

from unsettled.debate.accuracy import cases_needed, paired_interval


def test_no_difference_still_leaves_an_interval():
    # With no differing pair, the score interval is z² / (n + z²) on either side.
    assert paired_interval(0, 0, 30, 0.95) == approx((-0.1135, 0.1135), abs=1e-4)


def test_the_interval_covers_the_true_gain():
    draws = np.random.default_rng(0).multinomial(60, (0.15, 0.05, 0.8), 1000).tolist()
    intervals = (paired_interval(wins, losses, 60, 0.95) for wins, losses, _ in draws)
    assert 0.93 <= np.mean([low <= 0.10 <= high for low, high in intervals]) <= 0.975


def test_the_cases_needed_give_the_power_asked_for():
    cases = cases_needed(1150, 850, 10_000, gain=0.03, confidence=0.95, power=0.8)
    wins, losses, _ = np.random.default_rng(0).multinomial(cases, (0.115, 0.085, 0.8), 20_000).T
    assert np.mean((wins - losses) / np.sqrt(wins + losses) > 1.96) == approx(0.8, abs=0.015)
