"""Lays one step's requests out for attention, so that a shared prefix is read once for all who share it.

Requests that share enough form a family: one list of keys, and a mask that shows each query its own path.
Families of similar size are padded into a block, which is one call of the attention kernel.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from unsettled.engines.embedded.cache import ROOT, Slots

# The cost of attention, in units of one query reading one key.
FETCH_COST = 8  # of fetching a key, whoever reads it
CALL_COST = 3_000  # of a further call of the kernel
MOST_COST = 200_000  # of a block, which bounds its memory
FEW_QUERIES = 32  # may always share a prefix, however long it is
KEY_MULTIPLE = 32  # kernels are compiled for each shape, so few shapes are better
MOST_QUERIES = 128  # of a span. Shorter spans skip more of what the causal mask hides.


@dataclass(frozen=True)
class Span:
    """Consecutive queries of one request: the last `queries` positions of `path`."""

    path: Slots
    queries: int
    row: int  # of the first query, among the step's tokens


@dataclass(frozen=True)
class Block:
    rows: Slots  # [family, query]; -1 is padding
    slots: Slots  # [family, key]
    visible: NDArray[np.bool_]  # [family, query, key]


@dataclass
class Family:
    members: list[tuple[Span, int]] = field(default_factory=list)  # with the keys shared with the one before
    queries: int = 0
    keys: int = 0


def pack(spans: Sequence[Span], window: int | None) -> list[Block]:
    """With a sliding `window`, a query sees only that many positions, its own included."""
    families = sorted(_families(spans), key=lambda family: (family.queries, family.keys), reverse=True)
    groups: list[list[Family]] = []
    widest = 0  # the most keys in the last group, whose first family has the most queries
    for family in families:
        group = groups[-1] if groups else []
        queries, keys = group[0].queries if group else 0, max(widest, family.keys)
        apart = len(group) * _cost(queries, widest) + _cost(family.queries, family.keys) + CALL_COST
        if group and (len(group) + 1) * _cost(queries, keys) <= min(apart, MOST_COST):
            group.append(family)
            widest = keys
        else:
            groups.append([family])
            widest = family.keys
    return [_block(group, window) for group in groups]


def _cost(queries: int, keys: int) -> int:
    return keys * (FETCH_COST + queries)


def _families(spans: Sequence[Span]) -> Iterator[Family]:
    short = [
        Span(span.path[: len(span.path) - span.queries + end], end - start, span.row + start)
        for span in spans
        for start in range(0, span.queries, MOST_QUERIES)
        for end in [min(start + MOST_QUERIES, span.queries)]
    ]
    family = Family()
    # Sorted paths are in the trie's depth-first order, where each shares the most with the one before it.
    for span in sorted(short, key=lambda span: span.path.tobytes()):
        keys = len(span.path)
        shared = _shared(family.members[-1][0].path, span.path) if family.members else 0
        queries = family.queries + span.queries
        joined = _cost(queries, family.keys + keys - shared)
        apart = _cost(family.queries, family.keys) + _cost(span.queries, keys)
        if family.members and (joined > apart or (joined > MOST_COST and queries > FEW_QUERIES)):
            yield family
            family, shared = Family(), 0
        family.members.append((span, shared))
        family.queries += span.queries
        family.keys += keys - shared
    yield family


def _shared(first: Slots, second: Slots) -> int:
    length = min(len(first), len(second))
    return int(np.count_nonzero(first[:length] == second[:length]))  # paths that part never meet again


def _block(group: Sequence[Family], window: int | None) -> Block:
    queries, keys = max(f.queries for f in group), max(f.keys for f in group)
    keys += -keys % KEY_MULTIPLE
    rows = np.full((len(group), queries), -1)
    slots = np.full((len(group), keys), ROOT)
    visible = np.zeros((len(group), queries, keys), bool)
    for index, family in enumerate(group):
        columns, query, key = np.arange(0), 0, 0
        for span, shared in family.members:
            length = len(span.path)
            own = np.arange(key, key + length - shared)
            columns = np.concatenate([columns[:shared], own])
            slots[index, own] = span.path[shared:]
            position_of = np.full(keys, length)  # a key off this path lies after every query
            position_of[columns] = np.arange(length)
            positions = np.arange(length - span.queries, length)[:, None]
            these = slice(query, query + span.queries)
            rows[index, these] = np.arange(span.row, span.row + span.queries)
            visible[index, these] = position_of <= positions
            if window:
                visible[index, these] &= position_of > positions - window
            query, key = query + span.queries, key + len(own)
        visible[index, query:, 0] = True  # padding must see something
    return Block(rows, slots, visible)
