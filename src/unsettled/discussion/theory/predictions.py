"""Everything that the model says about the configured rates."""

import math
from typing import Any

import numpy as np

from unsettled.discussion.settings import TheorySettings
from unsettled.discussion.theory import agents, finite, many_answers, meanfield
from unsettled.discussion.theory.rates import Rates
from unsettled.errors import InputError

MAX_SIMULATED_STEPS = 5 * 10**8
MAX_VIEW_CELLS = 3_000_000  # different tallies that an agent can see, times answers


def predictions(settings: TheorySettings) -> list[dict[str, Any]]:
    """One row for each withholding rate. docs/discussion-theory.md describes the columns."""
    peers = settings.peers or settings.agents - 1
    per_round = 4 if settings.options == 2 else settings.agents * settings.options
    steps = (settings.agents + 1) * settings.rounds * per_round
    if not _is_exact(settings) and steps * settings.simulated_teams * len(settings.c) > MAX_SIMULATED_STEPS:
        raise InputError(
            "theory: that is too much to simulate. Lower theory.simulated_teams, theory.agents or "
            "theory.rounds, or give fewer values of theory.c."
        )
    cells = many_answers.views(peers, settings.options) * settings.options
    if cells > MAX_VIEW_CELLS or cells * settings.rounds * len(settings.c) > MAX_SIMULATED_STEPS:
        raise InputError(
            "theory: too many ways to spread the statements. Lower theory.peers, options or rounds."
        )
    return [_row(Rates(c, settings.a, settings.rho, settings.r), peers, settings) for c in settings.c]


def _is_exact(settings: TheorySettings) -> bool:
    return settings.options == 2 and settings.agents <= finite.MAX_EXACT_AGENTS


def _row(rates: Rates, peers: int, settings: TheorySettings) -> dict[str, Any]:
    size, p = settings.agents, settings.p
    beliefs = statements = many_answers.scattered(p, settings.options)
    for _ in range(settings.rounds):
        beliefs, statements = many_answers.step(rates, peers, beliefs, statements)
    before, after = _team_accuracy(rates, peers, settings)
    starts = np.array([math.comb(size, k) * p**k * (1 - p) ** (size - k) for k in range(size + 1)])
    return {
        "c": rates.c,
        "a": rates.a,
        "rho": rates.rho,
        "r": rates.r,
        "gamma": rates.gamma,
        "peers": peers,
        "c_star": meanfield.threshold(rates, peers),
        "c_jump": meanfield.jump_point(rates, peers),
        "p_star": meanfield.boundary(rates, peers),
        "growth": meanfield.growth(rates, peers),
        "p": p,
        "beliefs": float(beliefs[0]),
        "statements": float(statements[0]),
        "vote_accuracy": float(starts @ before),
        "accuracy": float(starts @ after),
        "gain": float(starts @ (after - before)),
        "accuracy_by_correct": after.tolist(),
        "method": "exact" if _is_exact(settings) else "simulated",
    }


def _team_accuracy(rates: Rates, peers: int, settings: TheorySettings) -> tuple[np.ndarray, np.ndarray]:
    """Of the round-0 vote and of the last round, for each number of agents that start correct."""
    size, options, teams = settings.agents, settings.options, settings.simulated_teams
    rng, votes = np.random.default_rng(settings.seed), (2 * np.arange(size + 1) > size).astype(float)
    if _is_exact(settings):
        return votes, finite.exact_accuracy(rates, size, peers, settings.rounds)[0]
    if options == 2:
        return votes, finite.sampled_accuracy(rates, size, peers, settings.rounds, teams, rng)
    ends = np.zeros(size + 1)
    for k in range(size + 1):
        initial = agents.start(k, (1, teams, size), options, rng)
        votes[k] = agents.wins(initial, options).mean()
        (ends[k],) = finite.simulated_accuracy(rates, initial, peers, settings.rounds, rng)
    return votes, ends
