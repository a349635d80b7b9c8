"""The accuracy that the model predicts for the teams observed, each starting from its own round 0."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from unsettled.discussion.estimation.intervals import Estimate
from unsettled.discussion.estimation.tally import Design
from unsettled.discussion.theory import finite
from unsettled.discussion.theory.rates import Rates

EXACT_UP_TO_AGENTS = 7  # beyond this, simulating the teams is quicker than the chain
SIMULATED_CELLS = 1_000_000  # draws x teams x agents x answers. Past it, a sample of the teams is simulated
MAX_TEAM_CELLS = 10_000  # agents x answers

Starts = dict[tuple[int, ...], int]  # tasks, by `Design.start`


def predicted_accuracy(
    designs: Mapping[Design, int], rates: Rates, rng: np.random.Generator
) -> Estimate | str:
    """Over posterior draws of `rates`, with the tasks' luck in its interval; or why there is none."""
    groups: dict[tuple[bool, int, int, int], Starts] = defaultdict(lambda: defaultdict(int))
    for (_, peers, rounds, start), tasks in sorted(designs.items()):
        if (size := sum(start)) * len(start) > MAX_TEAM_CELLS:
            return "teams this large, with this many different answers, are not simulated"
        if size > 1:  # agents whose first answer went unparsed are left out
            exact = len(start) <= 2 and size <= EXACT_UP_TO_AGENTS
            groups[exact, size, min(max(peers, 1), size - 1), rounds][start] += tasks
    if not groups:
        return "no task has a correct answer, every round, and two answers or more in round 0"

    expected = replicated = np.zeros(len(rates.c))
    for (exact, size, peers, rounds), starts in groups.items():
        counts = np.array(list(starts.values()))
        if exact:
            chances = finite.exact_accuracy(rates, size, peers, rounds)[:, [start[0] for start in starts]]
            mean, drawn = chances @ counts, rng.binomial(counts, chances).sum(1)
        else:
            initial = _teams(starts, len(rates.c), rng)
            mean = drawn = finite.simulated_accuracy(rates, initial, peers, rounds, rng) * counts.sum()
        expected, replicated = expected + mean, replicated + drawn
    total = sum(sum(starts.values()) for starts in groups.values())
    return Estimate.of(replicated / total)._replace(value=float(expected.mean() / total))


def _teams(starts: Starts, draws: int, rng: np.random.Generator) -> np.ndarray:
    """Round 0 answers `[draw, team, agent]`: of every task, or of evenly spaced ones if they are many."""
    answers = np.array([np.repeat(np.arange(len(start)), start) for start in starts])
    ends = np.cumsum(list(starts.values()))
    teams = np.clip(SIMULATED_CELLS // (draws * answers.shape[1] * (answers.max() + 1)), 1, ends[-1])
    picks = (np.arange(teams) + rng.random((draws, 1))) * (ends[-1] / teams)
    return answers[np.searchsorted(ends[:-1], picks, side="right")]
