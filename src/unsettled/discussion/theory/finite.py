"""A real team's chance of ending with a correct majority.

With two answers an agent is one of four kinds, 2 * (belief is correct) + (statement is correct), and the
numbers of each kind form a Markov chain. Large teams sample it. With more answers, agents are simulated.
"""

import itertools
from collections import deque
from dataclasses import astuple
from functools import cache

import numpy as np
from scipy.special import comb

from unsettled.discussion.theory import agents
from unsettled.discussion.theory.rates import Exposure, Rates, moves

MAX_EXACT_AGENTS = 12  # the chain's work grows with the seventh power of the team's size


def exact_accuracy(rates: Rates, size: int, peers: int, rounds: int) -> np.ndarray:
    """`[draw, k]`: the chance of a correct majority of statements when k agents start correct."""
    states = _states(size)
    stated = states[:, 1] + states[:, 3]
    kernel = _kernel(rates, size, peers)

    # Build each state's distribution over next states by adding its agents' moves one at a time.
    transition = np.ones((1, len(states), kernel.shape[-1]))  # [next state, state, draw]
    for agent in range(size):
        move = kernel[:, (agent >= states.cumsum(1)).sum(1), stated]
        grown = np.zeros((len(_states(agent + 1)), *transition.shape[1:]))
        for kind in range(4):
            grown[_after_adding(agent, kind)] += transition * move[kind]
        transition = grown

    success = np.repeat((2.0 * stated > size)[:, None], kernel.shape[-1], 1).astype(float)
    for _ in range(rounds):
        success = np.einsum("nsd,nd->sd", transition, success)
    return success[[_index(size)[size - k, 0, 0, k] for k in range(size + 1)]].T.clip(0, 1)


def sampled_accuracy(
    rates: Rates, size: int, peers: int, rounds: int, teams: int, rng: np.random.Generator
) -> np.ndarray:
    """`[k]`: `exact_accuracy` for one set of rates, from runs of the chain."""
    chances = _kernel(rates, size, peers)[..., 0].T.clip(0, 1)  # [correct statements, kind, next kind]
    shares = np.zeros(size + 1)
    for k in range(size + 1):
        kinds = np.tile([size - k, 0, 0, k], (teams, 1))
        for _ in range(rounds):
            kinds = rng.multinomial(kinds, chances[kinds[:, 1] + kinds[:, 3]]).sum(1)
        shares[k] = (2 * (kinds[:, 1] + kinds[:, 3]) > size).mean()
    return shares


def simulated_accuracy(
    rates: Rates, initial: np.ndarray, peers: int, rounds: int, rng: np.random.Generator
) -> np.ndarray:
    """`[draw]`: the share of teams that end correct, from round 0 answers `initial[draw, team, agent]`."""
    drawn = Rates(*(np.reshape(rate, (-1, 1, 1)) for rate in astuple(rates)))
    options = max(int(initial.max()) + 1, 2)
    (last,) = deque(agents.simulate(drawn, initial, options, peers, rounds, rng), maxlen=1)
    return agents.wins(last.statements, options).mean(-1)


def _kernel(rates: Rates, size: int, peers: int) -> np.ndarray:
    """`[next kind, kind, correct statements in the team, draw]`: the chances of one agent's move."""
    others = size - 1
    j, k = np.ogrid[:size, : peers + 1]  # correct others, and correct among those seen
    weights = comb(j, k) * comb(others - j, peers - k) / comb(others, peers)
    kinds = []
    for belief, statement in itertools.product((False, True), repeat=2):
        seen = weights[(np.arange(size + 1) - statement).clip(0, others)][:, None]
        withholds, internalizes, flips = np.broadcast_arrays(
            *moves(rates, Exposure.of(seen[..., ::-1] if belief else seen), belief)
        )
        from_wrong = [1 - withholds - flips, withholds - internalizes, flips, internalizes]
        kinds.append(from_wrong[::-1] if belief else from_wrong)
    return np.array(kinds).swapaxes(0, 1)


@cache
def _index(size: int) -> dict[tuple[int, ...], int]:
    counts = (count for count in itertools.product(range(size + 1), repeat=3) if sum(count) <= size)
    return {(*count, size - sum(count)): i for i, count in enumerate(counts)}


@cache
def _states(size: int) -> np.ndarray:
    return np.array(list(_index(size)))


@cache
def _after_adding(size: int, kind: int) -> np.ndarray:
    return np.array([_index(size + 1)[tuple(state)] for state in _states(size) + np.eye(4, dtype=int)[kind]])
