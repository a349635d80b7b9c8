"""Replay's decision code, asked again and again about one trajectory that grows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from unsettled.early_exit.collection.banks import Fields
from unsettled.early_exit.rules.decisions import Decider, group
from unsettled.early_exit.rules.probes import NONE, Probes
from unsettled.early_exit.rules.rule import Rule
from unsettled.early_exit.tables import PROBES


class Stop(NamedTuple):
    row: int  # of the probe at which the rule stops
    answer: str  # that it commits, if it ends on a probe


class Growing:
    """Both methods take the next rows of `probes`, in order and for whole positions. They may be slow."""

    def __init__(self, rule: Rule, answer_shape: str) -> None:
        (self._rules,), self._shape = group([rule]), answer_shape
        self._sites = self._results = PROBES.schema.empty_table()

    def needed(self, sites: Sequence[Fields]) -> list[int]:
        """The numbers of those of `sites` that the rule takes."""
        first, self._sites = len(self._sites), _extended(self._sites, sites)
        rows = self._decider(self._sites).taken(self._rules.first.signal).rows
        return rows[rows >= first].tolist()

    def stop(self, results: Sequence[Fields]) -> Stop | None:
        """A site that the rule does not take stands in for its result."""
        self._results = _extended(self._results, results)
        taken, at, commit = self._decider(self._results).stops(self._rules)
        if (index := at[0, 0]) == NONE:
            return None
        return Stop(int(taken.rows[index]), taken.table["answer"][commit[index]].as_py())

    def _decider(self, table: pa.Table) -> Decider:
        return Decider(Probes.from_table(table, np.zeros(len(table), np.int64), 1, self._shape))


def _extended(table: pa.Table, rows: Sequence[Fields]) -> pa.Table:
    return pa.concat_tables([table, PROBES.from_rows(rows)]).combine_chunks()
