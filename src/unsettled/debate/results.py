"""Each run's answer and grade, and the manifest that shows the runs."""

from collections import Counter
from typing import Any

from unsettled.debate.cases import Case
from unsettled.debate.protocol import Turn
from unsettled.debate.runner import Study, deciding
from unsettled.debate.tables import RUNS, STAGE, TURNS
from unsettled.grading.grader import Outcome, grade
from unsettled.store.identity import digest
from unsettled.store.manifest import Manifest, Shard
from unsettled.store.store import Store


def publish(store: Store, study: Study, cases: list[Case], timeout_s: float) -> Manifest:
    shards, rows, unfinished = [], [], Counter[str]()
    for case in cases:
        for name in study.protocols:
            history = study.history(store, case, name)
            shards += [Shard(TURNS.name, key) for key in history.ended]
            rows += [_row(case, turns, False, timeout_s) for turns in history.ended.values()]
            rows += [_row(case, history.paused, True, timeout_s)] if history.paused else []
            unfinished[name] += history.next_key is not None
    shards.append(store.write(RUNS, digest(rows), RUNS.from_rows(rows)))
    missing = tuple(f"{name} on {count} of {len(cases)} cases" for name, count in unfinished.items() if count)
    settings = vars(study.settings) | study.identity | study.hashes(cases)
    manifest = Manifest(STAGE, tuple(shards), settings, missing=missing)
    store.publish(manifest)
    return manifest


def majority(answers: list[str], timeout_s: float) -> str:
    """Answers that the grader finds equal vote together. A tie goes to the earliest."""
    votes = Counter[str]()
    for answer, count in Counter(answers).items():
        same = (known for known in votes if grade([(known, answer)], timeout_s) == [Outcome.equal])
        votes[next(same, answer)] += count
    return votes.most_common(1)[0][0]


def _row(case: Case, turns: list[Turn], paused: bool, timeout_s: float) -> dict[str, Any]:
    answers = [] if paused else deciding(turns)
    answer = majority(answers, timeout_s) if answers else None
    correct = None
    if case.reference and not paused:
        correct = answer is not None and grade([(case.reference, answer)], timeout_s) == [Outcome.equal]
    steps = {turn.step: turn.latency_ms for turn in sorted(turns, key=lambda turn: turn.latency_ms)}
    return {
        "run_id": turns[0].run_id,
        "case_id": case.case_id,
        "protocol": turns[0].protocol,
        "state": "paused" if paused else "finished" if answers else "abandoned",
        "answer": answer,
        "reference": case.reference,
        "correct": correct,
        "latency_ms": sum(steps.values()),  # each step takes as long as its slowest call
    }
