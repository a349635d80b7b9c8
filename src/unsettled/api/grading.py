"""Judging a file of answers."""

from pathlib import Path

import pyarrow as pa

from unsettled.config import Config
from unsettled.grading import grader
from unsettled.store.records import Row, read_rows


class Pair(Row):
    reference: str
    answer: str | None


def grade(config: Config, path: str | Path) -> pa.Table:
    """Judge each row's `answer` against its `reference`. `equal` is false when `outcome` is a time-out."""
    pairs = [(row.reference, row.answer or "") for _, row in read_rows(Path(path).expanduser(), Pair)]
    grader.self_check()
    outcomes = grader.grade(pairs, config.grading.timeout_s)
    return pa.table(
        {
            "reference": [reference for reference, _ in pairs],
            "answer": [answer for _, answer in pairs],
            "equal": [outcome == grader.Outcome.equal for outcome in outcomes],
            "outcome": [outcome.value for outcome in outcomes],
        }
    )
