"""The model's rules played out by simulated agents. Answer 0 is the correct one."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from unsettled.discussion.theory.many_answers import majority
from unsettled.discussion.theory.rates import Rates


@dataclass(frozen=True)
class Round:
    beliefs: np.ndarray  # [..., agent]
    statements: np.ndarray  # [..., agent]
    seen: np.ndarray  # [..., agent, answer]: the previous statements that the agent saw


def wins(statements: np.ndarray, options: int) -> np.ndarray:
    """Whether the correct answer has the plurality of each team's `statements[..., agent]`."""
    return majority(_one_hot(statements, options).sum(-2)) == 0


def start(correct: int, shape: tuple[int, ...], options: int, rng: np.random.Generator) -> np.ndarray:
    """Round-0 answers `[..., agent]`: the first `correct` agents are right, the others err evenly."""
    return np.where(np.arange(shape[-1]) < correct, 0, rng.integers(1, options, shape))


def simulate(
    rates: Rates, initial: np.ndarray, options: int, peers: int, rounds: int, rng: np.random.Generator
) -> Iterator[Round]:
    """Rounds 1 to `rounds`. Each agent draws its peers afresh every round. Rates broadcast over `initial`."""
    beliefs = statements = initial
    for _ in range(rounds):
        own = _one_hot(statements, options)
        seen = _sample(own.sum(-2, keepdims=True) - own, peers, rng)
        leader = majority(seen)
        dissent = 1 - np.take_along_axis(seen, beliefs[..., None], -1)[..., 0] / peers
        silence, change, luck, pick = rng.random((4, *initial.shape))

        withholds = (leader >= 0) & (leader != beliefs) & (silence < rates.c)
        statements = np.where(withholds, leader, beliefs)
        wrong = seen[..., 1:].cumsum(-1)
        adopted = 1 + (wrong <= (pick * wrong[..., -1])[..., None]).sum(-1)
        rethought = np.where(luck < rates.r, 0, np.where(wrong[..., -1] > 0, adopted, beliefs))
        changes = change < np.where(withholds, rates.a, rates.rho * dissent)
        beliefs = np.where(changes, np.where(withholds, leader, rethought), beliefs)
        yield Round(beliefs, statements, seen)


def _one_hot(answers: np.ndarray, options: int) -> np.ndarray:
    return (answers[..., None] == np.arange(options)).astype(np.int64)


def _sample(others: np.ndarray, peers: int, rng: np.random.Generator) -> np.ndarray:
    """The tally of `peers` statements drawn without replacement from each tally `others[..., answer]`."""
    left = others.sum(-1)
    if (left == peers).all():
        return others
    seen, wanted = np.empty_like(others), np.full_like(left, peers)
    for answer in range(others.shape[-1] - 1):
        left = left - others[..., answer]
        seen[..., answer] = rng.hypergeometric(others[..., answer], left, wanted)
        wanted = wanted - seen[..., answer]
    seen[..., -1] = wanted
    return seen
