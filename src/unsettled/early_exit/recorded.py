"""From stored shards to the arrays that replay works on, a bounded number of trajectories at a time."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsettled.early_exit.replay import Recorded
from unsettled.early_exit.rules.probes import COLUMNS, Flags, Probes
from unsettled.early_exit.tables import GRADES, PROBES, TRAJECTORIES
from unsettled.early_exit.traces import Batch, Environment
from unsettled.store.store import Store

TRAJECTORIES_AT_ONCE = 512


def load(
    store: Store,
    environment: Environment,
    grades_key: str,
    banks: Collection[str],
    columns: Collection[str] = (),
) -> Iterator[Recorded]:
    grades = store.read(GRADES, [grades_key], ["problem_id", "answer", "correct"])
    for batches in _chunks(environment.batches):
        known = ["trajectory_id", "problem_id", "final_answer", "finished", "tokens"]
        trajectories = store.read(TRAJECTORIES, [batch.key for batch in batches], known)
        keys = [batch.banks[bank] for batch in batches for bank in sorted(banks)]
        probes = store.read(PROBES, keys, ["trajectory_id", *COLUMNS, *sorted(set(columns) - set(COLUMNS))])
        yield assemble(trajectories, probes, grades, environment.budget, environment.answer_shape)


def assemble(trajectories: pa.Table, probes: pa.Table, grades: pa.Table, budget: int, shape: str) -> Recorded:
    """From rows of the tables of those names, all of one benchmark."""
    probes = probes.filter(pc.less_equal(probes["position"], budget))
    owner = np.array(pc.index_in(probes["trajectory_id"], trajectories["trajectory_id"].combine_chunks()))
    seen = Probes.from_table(probes, owner, len(trajectories), shape)
    right = grades.filter(grades["correct"])
    right_answers = _labelled(right["problem_id"], right["answer"]).combine_chunks()

    def is_right(problem_id: pa.ChunkedArray, answer: pa.ChunkedArray) -> Flags:
        return np.array(pc.is_in(_labelled(problem_id, answer), right_answers), bool)

    tokens = np.array(trajectories["tokens"], np.int64)
    finished = np.array(trajectories["finished"], bool) & (tokens <= budget)
    return Recorded(
        seen,
        trajectories,
        np.minimum(tokens, budget),
        finished & is_right(trajectories["problem_id"], trajectories["final_answer"]),
        is_right(trajectories["problem_id"].take(seen.trajectory), seen.table["answer"]),
    )


def _labelled(problem_id: pa.ChunkedArray, answer: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(problem_id.cast(pa.string()), answer, ":")


def _chunks(batches: Sequence[Batch]) -> Iterator[list[Batch]]:
    chunk: list[Batch] = []
    for batch in batches:
        if chunk and sum(b.trajectories for b in [*chunk, batch]) > TRAJECTORIES_AT_ONCE:
            yield chunk
            chunk = []
        chunk.append(batch)
    if chunk:
        yield chunk
