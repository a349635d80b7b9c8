"""Whether each distinct answer to each problem is right, by a supplied verdict or else by the grader."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from unsettled.cluster import Cluster
from unsettled.early_exit.tables import GRADES, PROBES, TRAJECTORIES
from unsettled.early_exit.traces import Batch, Environment
from unsettled.errors import InputError
from unsettled.grading import grader, verdicts
from unsettled.grading.extraction import collapse
from unsettled.grading.grader import Outcome
from unsettled.grading.settings import GradingSettings
from unsettled.store.identity import digest
from unsettled.store.records import Row, read_rows
from unsettled.store.store import Store

log = logging.getLogger(__name__)

Part = tuple[str, str]  # benchmark, split: a problem's answers are all in one part
Answer = tuple[int, str, str]  # problem_id, reference, answer


class SuppliedVerdict(Row):
    benchmark: str
    problem_id: int
    answer: str | None
    correct: bool


@dataclass(frozen=True)
class Judges:
    supplied: dict[tuple[str, int, str], bool]  # by benchmark in lower case, problem and answer
    timeout_s: float
    hashes: dict[str, str]

    @classmethod
    def of(cls, settings: GradingSettings) -> "Judges":
        supplied = _read_supplied(settings.verdicts) if settings.verdicts else {}
        hashes = {
            "grader": digest(grader.version(), settings.timeout_s),
            "supplied verdicts": digest(sorted(supplied.items())),
        }
        return cls(supplied, settings.timeout_s, hashes)


def shard_keys(judges: Judges, environments: Sequence[Environment]) -> dict[Part, str]:
    return {part: digest(judges.hashes, batches) for part, batches in _parts(environments).items()}


def grade(cluster: Cluster, judges: Judges, environments: Sequence[Environment]) -> dict[Part, str]:
    """The key of each part's shard of `grades`, which is written if it is not there."""
    store = cluster.store
    parts, keys = _parts(environments), shard_keys(judges, environments)
    due = {part: _answers(store, parts[part]) for part, key in keys.items() if not store.has(GRADES, key)}
    given = {
        (benchmark, *answer): judges.supplied.get((benchmark.lower(), answer[0], answer[2]))
        for (benchmark, _), answers in due.items()
        for answer in answers
    }
    if judges.supplied and given:
        covered = sum(verdict is not None for verdict in given.values())
        log.info("The supplied verdicts cover %s of %s distinct answers", f"{covered:,}", f"{len(given):,}")
    pairs = ((reference, answer) for (*_, reference, answer), verdict in given.items() if verdict is None)
    outcomes = verdicts.judge(cluster, pairs, judges.timeout_s) if due else {}
    for (benchmark, split), answers in due.items():
        rows = []
        for problem_id, reference, answer in answers:
            verdict = given[benchmark, problem_id, reference, answer]
            outcome = {None: outcomes.get((reference, answer)), True: Outcome.equal, False: Outcome.unequal}[
                verdict
            ]
            rows.append(
                {"benchmark": benchmark, "problem_id": problem_id, "answer": answer, "outcome": str(outcome)}
                | {
                    "correct": outcome == Outcome.equal,
                    "judge": grader.version() if verdict is None else "supplied",
                }
            )
        store.write(GRADES, keys[benchmark, split], GRADES.from_rows(rows))
    return keys


def _parts(environments: Sequence[Environment]) -> dict[Part, list[Batch]]:
    parts: dict[Part, list[Batch]] = defaultdict(list)
    for batch in (batch for environment in environments for batch in environment.batches):
        parts[batch.place.benchmark, batch.place.split].append(batch)
    return parts


def _answers(store: Store, batches: Sequence[Batch]) -> list[Answer]:
    found: set[Answer] = set()
    for batch in batches:
        columns = ["trajectory_id", "problem_id", "reference", "final_answer"]
        finals = store.read(TRAJECTORIES, [batch.key], columns).rename_columns([*columns[:3], "answer"])
        probed = store.read(PROBES, list(batch.banks.values()), ["trajectory_id", "answer"])
        probed = probed.group_by(probed.column_names, use_threads=False).aggregate([])
        probed = probed.join(finals.drop_columns("answer"), "trajectory_id", use_threads=False)
        both = pa.concat_tables(
            [finals.select([1, 2, 3]), probed.select(["problem_id", "reference", "answer"])]
        )
        found.update(row for row in zip(*both.to_pydict().values(), strict=True) if row[2])
    return sorted(found)


def _read_supplied(path: Path) -> dict[tuple[str, int, str], bool]:
    supplied: dict[tuple[str, int, str], bool] = {}
    for place, row in read_rows(path.expanduser(), SuppliedVerdict):
        key = row.benchmark.strip().lower(), row.problem_id, collapse(row.answer or "")
        if supplied.setdefault(key, row.correct) != row.correct:
            raise InputError(f"{place}: an earlier row gives the opposite verdict on this answer")
    return supplied
