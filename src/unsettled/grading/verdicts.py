"""The grader's verdicts, stored so that each distinct pair is graded once for all experiments."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from unsettled.cluster import Cluster
from unsettled.grading import grader
from unsettled.grading.grader import Outcome
from unsettled.progress import progress
from unsettled.store.identity import digest
from unsettled.store.schema import Table
from unsettled.store.store import Store

Pair = tuple[str, str]  # reference, answer

VERDICTS = Table(
    "verdicts",
    pa.schema(
        dict.fromkeys(("grader_version", "reference", "answer", "outcome"), pa.string())
        | {"timeout_s": pa.float64()}
    ),
)
PAIRS_PER_TASK = 1000


def judge(cluster: Cluster, pairs: Iterable[Pair], timeout_s: float) -> dict[Pair, Outcome]:
    wanted = set(pairs)
    outcomes = _stored(cluster.store, wanted, timeout_s)
    # Sorted, so that a reference and its answers meet in one task and it is parsed once.
    if new := sorted(wanted - outcomes.keys()):
        grader.self_check()
        chunks = (new[start : start + PAIRS_PER_TASK] for start in range(0, len(new), PAIRS_PER_TASK))
        cluster.start()
        with progress("Grading answers", len(new)) as advance:
            for graded in cluster.map(_grade, ((cluster.store, chunk, timeout_s) for chunk in chunks)):
                outcomes |= graded
                advance(len(graded))
    return outcomes


def _stored(store: Store, wanted: set[Pair], timeout_s: float) -> dict[Pair, Outcome]:
    outcomes: dict[Pair, Outcome] = {}
    for key in store.keys(VERDICTS):
        if key.startswith(f"{grader.version()}-") and store.has(VERDICTS, key):
            rows = store.read(VERDICTS, [key], ["reference", "answer", "outcome", "timeout_s"]).to_pydict()
            for reference, answer, outcome, allowed_s in zip(*rows.values(), strict=True):
                pair = reference, answer
                if outcome != Outcome.timeout and pair in wanted:
                    outcomes[pair] = Outcome(outcome)
                elif allowed_s >= timeout_s and pair in wanted:  # given more time, it is tried again
                    outcomes.setdefault(pair, Outcome.timeout)
    return outcomes


def _grade(store: Store, pairs: Sequence[Pair], timeout_s: float) -> dict[Pair, Outcome]:
    outcomes = grader.grade(pairs, timeout_s)
    rows = VERDICTS.from_columns(
        grader_version=[grader.version()] * len(pairs),
        reference=[reference for reference, _ in pairs],
        answer=[answer for _, answer in pairs],
        outcome=[outcome.value for outcome in outcomes],
        timeout_s=[timeout_s] * len(pairs),
    )
    store.write(VERDICTS, f"{grader.version()}-{digest(pairs, timeout_s)}", rows)
    return dict(zip(pairs, outcomes, strict=True))
