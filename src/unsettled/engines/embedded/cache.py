"""Which slot holds each token's keys and values: a trie with one node per token, and no copies."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

ROOT = 0  # the parent of first tokens. Its own slot takes writes that nobody will read.
Slots = NDArray[np.int64]


class PrefixCache:
    """A slot is pinned while a request uses it. It then stays until its room is needed, oldest first."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.child: dict[tuple[int, int], int] = {}  # (the parent's slot, token) -> slot
        self.edge: dict[int, tuple[int, int]] = {}
        self.free = list(range(capacity, ROOT, -1))
        self.users = np.zeros(capacity + 1, np.int32)
        self.released_at = np.zeros(capacity + 1, np.int64)
        self.clock = 0
        self.pinned = 0

    def match(self, parent: int, tokens: Sequence[int]) -> Slots:
        """The slots of as many of `tokens`, following `parent`, as are cached."""
        slots, child = [], self.child
        for token in tokens:
            if not (parent := child.get((parent, token), ROOT)):
                break
            slots.append(parent)
        return np.array(slots, np.int64)

    def add(self, parent: int, tokens: Sequence[int]) -> Slots:
        """New slots, pinned, for tokens that follow the pinned `parent`."""
        if len(tokens) > len(self.free):
            self._evict(max(len(tokens), self.capacity // 16))
        slots = [self.free.pop() for _ in tokens]
        for edge, slot in zip(zip([parent, *slots], tokens, strict=False), slots, strict=True):
            self.child[edge], self.edge[slot] = slot, edge
        return self.pin(np.array(slots, np.int64))

    def unpinned(self, slots: Slots) -> int:
        return int(np.count_nonzero(self.users[slots] == 0))

    def pin(self, slots: Slots) -> Slots:
        self.pinned += self.unpinned(slots)
        self.users[slots] += 1
        return slots

    def release(self, path: Slots) -> None:
        """`path` runs from the root. Its deepest slots count as oldest, so children go before parents."""
        self.users[path] -= 1
        self.pinned -= self.unpinned(path)
        self.clock += len(path)
        self.released_at[path] = self.clock - np.arange(len(path))

    def _evict(self, count: int) -> None:
        idle = np.fromiter(self.edge, np.int64)
        idle = idle[self.users[idle] == 0]
        for slot in idle[np.argsort(self.released_at[idle])[:count]].tolist():
            del self.child[self.edge.pop(slot)]
            self.free.append(slot)
