"""Everything that a rule may see: the probes of one trajectory or of many, as flat arrays."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from unsettled.early_exit.settings import BANKS, TRIGGERS

Ints = NDArray[np.int64]
Reals = NDArray[np.float64]
Flags = NDArray[np.bool_]

NONE = -1  # no answer, no probe, no stop
SHAPES = {"any": r".", "not_choice_letter": r"^[^A-Da-d]|^..", "has_digit": r"\pN"}
_COUNTS = ("position", "output_tokens", "prompt_tokens")
_FLAGS = ("certain", "closed_thinking")
_REALS = ("entropy_drop", "entropy_z", "confidence", "signal")
COLUMNS = ("bank", "answer", "triggers", *_COUNTS, *_FLAGS, *_REALS)


class _Column:
    """Gathers a column for the chosen rows when it is first read."""

    def __set_name__(self, _: type, name: str) -> None:
        self.name = name

    def __get__(self, probes: "Probes", _: type) -> NDArray[Any]:
        values = probes.__dict__[self.name] = probes.source[self.name][probes.rows]
        return values


@dataclass(frozen=True, eq=False)
class Probes:
    """A choice of `rows` from `source`, which is ordered by trajectory, position and bank."""

    source: dict[str, NDArray[Any]]
    table: pa.Table  # the same rows as stored, for text and log-probabilities
    rows: Ints
    trajectories: int

    trajectory = _Column()  # 0 to `trajectories` - 1
    position = _Column()
    bank = _Column()  # index into BANKS
    answer = _Column()  # equal strings have equal codes; NONE if empty
    shaped = _Column()  # whether the answer has the benchmark's shape
    certain = _Column()
    output_tokens = _Column()
    prompt_tokens = _Column()
    triggers = _Column()  # bit i stands for TRIGGERS[i]
    entropy_drop = _Column()
    entropy_z = _Column()
    confidence = _Column()
    closed_thinking = _Column()
    signal = _Column()

    @classmethod
    def from_table(cls, table: pa.Table, trajectory: Ints, trajectories: int, answer_shape: str) -> "Probes":
        """From rows of the `probes` table, in any order. `trajectory` numbers each row's trajectory."""
        bank = _numbers(pc.index_in(table["bank"], pa.array(BANKS)), NONE)
        order = np.lexsort((bank, table["position"].to_numpy(), trajectory))
        table = table.take(order).combine_chunks()
        source: dict[str, NDArray[Any]] = {
            "trajectory": np.asarray(trajectory, np.int64)[order],
            "bank": bank[order],
            "triggers": _trigger_bits(table["triggers"].combine_chunks()),
        }
        source |= {name: _numbers(table[name], 0) for name in _COUNTS}
        source |= {name: np.array(table[name].fill_null(False), bool) for name in _FLAGS}
        source |= {name: np.array(table[name], np.float64) for name in _REALS}
        answers = table["answer"].fill_null("").combine_chunks().dictionary_encode()
        codes = _numbers(answers.indices, NONE)
        given = np.array(pc.not_equal(answers.dictionary, ""), bool)
        shaped = np.array(pc.match_substring_regex(answers.dictionary, SHAPES[answer_shape]), bool)
        source |= {"answer": np.where(given[codes], codes, NONE), "shaped": shaped[codes]}
        return cls(source, table, np.arange(len(table)), trajectories)

    def __len__(self) -> int:
        return len(self.rows)

    def at(self, rows: Ints) -> "Probes":
        return Probes(self.source, self.table, rows, self.trajectories)

    def where(self, keep: Flags) -> "Probes":
        return self.at(self.rows[keep])

    def stored(self, column: str) -> pa.Array:
        """Any column of the `probes` table, for these rows."""
        return self.table[column].combine_chunks().take(self.rows)

    @cached_property
    def offsets(self) -> Ints:
        """Trajectory t has probes offsets[t] to offsets[t + 1] - 1."""
        return np.searchsorted(self.trajectory, np.arange(self.trajectories + 1))

    @cached_property
    def ordinal(self) -> Ints:
        """How many probes of its trajectory come before each one."""
        return np.arange(len(self)) - self.offsets[self.trajectory]

    @cached_property
    def spent(self) -> Ints:
        """[2, probes + 1]: output and prompt tokens of all probes before each index."""
        totals = np.zeros((2, len(self) + 1), np.int64)
        np.cumsum([self.output_tokens, self.prompt_tokens], axis=1, out=totals[:, 1:])
        return totals


def _numbers(column: pa.Array | pa.ChunkedArray, missing: int) -> Ints:
    return np.array(column.fill_null(missing), np.int64)


def _trigger_bits(triggers: pa.ListArray) -> Ints:
    bits = np.zeros(len(triggers), np.int64)
    kinds = _numbers(pc.index_in(triggers.flatten(), pa.array(TRIGGERS)), len(TRIGGERS))
    np.bitwise_or.at(bits, np.asarray(pc.list_parent_indices(triggers)), 1 << kinds)
    return bits
