import numpy as np
import pytest
from pytest import approx

from unsettled.discussion.theory import agents, finite, many_answers, meanfield
from unsettled.discussion.theory.rates import Rates, critical_rate


def rates(c, a=0.5, rho=1, r=0.8):
    return Rates(c, a, rho, r)


def last(rounds):
    return list(rounds)[-1]


def test_critical_rate():
    assert critical_rate(rates(0).gamma, 0.5) == approx(6 / 11)
    assert critical_rate(-0.2, 0.2) == critical_rate(0, 0) == 0
    assert meanfield.threshold(rates(0), peers=1) is None


def test_mean_field_rounds():
    states = meanfield.trajectory(rates(0.3), 3, 0.4, 3)
    assert states[1] == approx((0.512032, 0.385600), abs=1e-6)
    assert states[3] == approx((0.622477, 0.523426), abs=1e-6)


@pytest.mark.parametrize(("peers", "options"), [(3, 2), (4, 2), (1, 2), (4, 5)])
def test_simulated_agents_follow_the_mean_field(peers, options):
    rng = np.random.default_rng(0)
    initial = agents.start(40_000, (100_000,), options, rng)
    end = last(agents.simulate(rates(0.3), initial, options, peers, 3, rng))
    x = y = many_answers.scattered(0.4, options)
    for _ in range(3):
        x, y = many_answers.step(rates(0.3), peers, x, y)
    assert np.bincount(end.beliefs) / 1e5 == approx(x, abs=0.005)
    assert np.bincount(end.statements) / 1e5 == approx(y, abs=0.005)
    if options == 2:
        assert (x[0], y[0]) == approx(meanfield.trajectory(rates(0.3), peers, 0.4, 3)[3])


def test_eigenvalues():
    assert [meanfield.growth(rates(c), 3) for c in (0, 0.3, 0.7)] == approx(
        [1.3798, 1.1833, 0.8669], abs=1e-4
    )
    at_correct = [meanfield.growth(rates(c), 3, correct=True) for c in (0, 0.3, 0.7)]
    assert at_correct == approx([0.5583, 0.5463, 0.5244], abs=1e-4)
    assert [meanfield.growth(rates(c), 1) for c in (0.5, 0.9)] == approx([1.15, 1.0103], abs=1e-4)


def test_jump_points():
    by_peers = [meanfield.jump_point(rates(0), q) for q in (3, 5, 7, 9)]
    assert by_peers == approx([0.5420, 0.4897, 0.4578, 0.4366], abs=1e-4)
    by_a = [meanfield.jump_point(rates(0, a=a), 3) for a in (0, 0.1, 1)]
    assert by_a == approx([0.8563, 0.7734, 0.3750], abs=1e-4)


@pytest.mark.parametrize(
    ("peers", "expected"), [(3, [0, 0.3289, 0.4244, 0.4894]), (5, [0.3117, 0.4272, 0.4653, 0.4948])]
)
def test_phase_boundary(peers, expected):
    assert [meanfield.boundary(rates(c), peers) for c in (0.5, 0.6, 0.7, 0.9)] == approx(expected, abs=1e-4)


def test_the_boundary_parts_winners_from_losers_at_any_rates():
    rng = np.random.default_rng(1)
    for peers in (1, 2, 3, 4, 7):
        drawn = rng.uniform(0.1, 1, (4, 40))
        drawn[0, :5], drawn[1, 3:8] = 1, 1
        edges = [meanfield.boundary(Rates(*column), peers) for column in drawn.T]
        edge = np.array([1 if p is None else p for p in edges])
        x = y = np.array([edge - 0.002, edge + 0.002]).clip(0, 1)
        for _ in range(4000):
            x, y = np.clip(meanfield.step(Rates(*drawn), peers, x, y), 0, 1)
        assert (y[0] <= np.maximum(edge - 0.002, 0.5)).all()  # lost, or still sinking
        assert (y[1] >= np.minimum(edge + 0.002, 0.5)).all()
        inner = (edge > 0) & (edge < 1)
        assert (y[0, inner] < 0.5).all() and (y[1, inner] > 0.5).all()


def test_nothing_recovers_without_net_correction():
    assert meanfield.trajectory(rates(0, r=0.4), 3, 0.6, 400)[-1][0] == approx(0, abs=1e-9)
    assert meanfield.boundary(rates(0, r=0.4), 3) is None
    assert meanfield.trajectory(rates(0, r=0.5), 3, 0.3, 50)[-1][0] == approx(0.3)


@pytest.mark.parametrize(("options", "recovered"), [(2, 0), (5, 40)])
def test_scattered_errors_recover_where_one_wrong_answer_does_not(options, recovered):
    rng = np.random.default_rng(0)
    share = finite.simulated_accuracy(rates(0.7), agents.start(40, (1, 40, 400), options, rng), 3, 60, rng)
    assert share.item() * 40 == recovered


@pytest.mark.parametrize(("c", "grows"), [(0.53, True), (0.56, False)])
def test_the_threshold_holds_for_many_answers_around_one_wrong_consensus(c, grows):
    x = y = np.array([1e-6, 1 - 1e-6, 0, 0])
    for _ in range(200):
        x, y = many_answers.step(rates(c), 3, x, y)
    assert (x[0] > 1e-6) == grows


def test_finite_chain():
    found = finite.exact_accuracy(rates(np.array([0, 0.3, 0.7, 1])), 5, 4, 3).T
    expected = [
        [0] * 4,
        [0.2959, 0.1168, 0.0087, 0],
        [0.7846, 0.4680, 0.0639, 0],
        [0.9652, 0.9812, 0.9977, 1],
    ]
    assert found[:4] == approx(np.array(expected), abs=1e-4)


@pytest.mark.parametrize(("size", "peers"), [(2, 1), (4, 3), (6, 2)])
def test_the_chain_agrees_with_simulated_teams(size, peers):
    rng = np.random.default_rng(0)
    initial = np.array([agents.start(k, (8000, size), 2, rng) for k in range(size + 1)])
    simulated = finite.simulated_accuracy(rates(0.4), initial, peers, 4, rng)
    (exact,) = finite.exact_accuracy(rates(0.4), size, peers, 4)
    assert simulated == approx(exact, abs=0.02)
    assert finite.sampled_accuracy(rates(0.4), size, peers, 4, 8000, rng) == approx(exact, abs=0.02)


def test_the_command(cli):
    (row,) = cli("theory", "theory.c=0.3", "theory.peers=3", "--format", "json").json()
    found = [row[name] for name in ("c_star", "c_jump", "p_star", "growth", "beliefs", "statements")]
    assert found == approx([6 / 11, 0.5420, 0, 1.1833, 0.622477, 0.523426], abs=1e-4)
    assert "no threshold" in cli("theory", "theory.peers=1").out
    assert "no correct minority recovers" in cli("theory", "theory.r=0.4").out
    for larger in ("theory.agents=40", "theory.options=4"):
        low, high = cli(
            "theory", larger, "theory.c=[0,1]", "theory.simulated_teams=200", "--format", "json"
        ).json()
        assert low["method"] == "simulated" and low["gain"] > high["gain"] + 0.05


@pytest.mark.parametrize(
    "words", [["theory.c=1.5"], ["theory.peers=5"], ["theory.agents=1000", "theory.options=3"]]
)
def test_impossible_or_endless_requests_are_refused(cli, words):
    refused = cli("theory", *words)
    assert refused.code == 2 and "theory" in refused.err
