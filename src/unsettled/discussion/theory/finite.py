"""A real team's chance of ending with a correct majority.

With two answers an agent is one of four kinds, 2 * (belief is correct) + (statement is correct), and the
numbers of each kind form a Markov chain. Larger teams, and more answers, are simulated.
"""

import itertools
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import astuple
from functools import cache

import numpy as np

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


def simulated_accuracy(
    rates: Rates,
    size: int,
    peers: int,
    rounds: int,
    correct: Sequence[int],
    *,
    options: int,
    teams: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """`[draw, i]`: the share of simulated teams that end correct when `correct[i]` agents start so."""
    drawn = Rates(*(np.reshape(rate, (-1, 1, 1)) for rate in np.broadcast_arrays(*astuple(rates))))
    shares = []
    for k in correct:
        initial = agents.start(k, (len(drawn.c), teams, size), options, rng)
        (last,) = deque(agents.simulate(drawn, initial, options, peers, rounds, rng), maxlen=1)
        shares.append(agents.wins(last.statements, options).mean(-1))
    return np.stack(shares, -1)


def _kernel(rates: Rates, size: int, peers: int) -> np.ndarray:
    """`[next kind, kind, correct statements in the team, draw]`: the chances of one agent's move."""
    others = size - 1
    ways = [
        [math.comb(j, k) * math.comb(others - j, peers - k) for k in range(peers + 1)] for j in range(size)
    ]
    weights = np.array(ways, float) / math.comb(others, peers)  # [correct others, correct among those seen]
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
