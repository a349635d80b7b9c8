"""Finding trajectories that are already generated, whatever has happened to the manifest since."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from unsettled.early_exit.collection.problems import Problem
from unsettled.early_exit.collection.recipe import Recipe
from unsettled.early_exit.collection.stage import Stage
from unsettled.early_exit.tables import TRAJECTORIES
from unsettled.early_exit.traces import Batch
from unsettled.store.identity import digest
from unsettled.store.store import Store


class Group(NamedTuple):
    problems: list[Problem]
    batch: Batch | None  # that holds their trajectories
    outdated: bool = False  # it also holds problems that are gone, or references that have changed


class Stored:
    """The batches that were ever generated in this store, whether or not a manifest lists them."""

    def __init__(self, store: Store, published: Stage) -> None:
        self._store = store
        self._before = {(problem.benchmark, problem.problem_id): problem for problem in published.problems}
        self._banks = {batch.key: batch.banks for batch in published.batches}
        self._keys = defaultdict(list)  # by recipe, the published ones first
        for key in sorted(store.keys(TRAJECTORIES), key=lambda key: key not in self._banks):
            self._keys[key.partition("-")[0]].append(key)

    def groups(self, recipe: Recipe, problems: Sequence[Problem], size: int) -> Iterator[Group]:
        """Stored batches keep their members, whatever the batch size and the file have become."""
        left = {problem.problem_id: problem for problem in problems}
        now = {(problem.benchmark, problem.problem_id): problem for problem in problems}
        for key in self._keys[digest(recipe)]:
            held = self._members(recipe, key, now) if left else []
            same = [p for p in held if p.problem_id in left and left[p.problem_id].problem == p.problem]
            if kept := [left.pop(problem.problem_id) for problem in same]:
                yield Group(kept, Batch(recipe.place, key, len(held), self._banks.get(key, {})), kept != held)
        rest = list(left.values())
        for start in range(0, len(rest), size):
            yield Group(rest[start : start + size], None)

    def _members(self, recipe: Recipe, key: str, now: Mapping[tuple[str, int], Problem]) -> list[Problem]:
        """The problems that a batch was generated for, if they are today's or those last published."""
        if self._store.has(TRAJECTORIES, key):
            names = [(recipe.place.benchmark, number) for number in problem_ids(self._store, key)]
            for known in (now, self._before):
                if recipe.made(key, held := [known[name] for name in names if name in known]):
                    return held
        return []


def problem_ids(store: Store, key: str) -> list[int]:
    return store.read(TRAJECTORIES, [key], ["problem_id"])["problem_id"].to_pylist()
