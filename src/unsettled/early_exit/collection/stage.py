"""Reading and publishing the stage "traces"."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from unsettled.early_exit.collection.problems import Problem
from unsettled.early_exit.tables import ENVIRONMENTS, PROBLEMS
from unsettled.early_exit.traces import STAGE, Batch, Place, batches
from unsettled.errors import InputError
from unsettled.store.identity import digest
from unsettled.store.manifest import Manifest, Shard
from unsettled.store.store import Store

IMPORTED = {"release", "recorded"}  # sources that cannot be made again, and so are never replaced


@dataclass
class Stage:
    environments: list[dict[str, Any]]
    problems: list[Problem]
    batches: list[Batch]
    settings: dict[str, Any]
    identity: str  # of the manifest that this was read from, or last published as

    @classmethod
    def read(cls, store: Store) -> "Stage":
        """Empty if nothing is published."""
        manifest = _manifest(store)
        collected = "collect" in manifest.settings  # then a lost shard is simply written again
        environments, problems = (
            store.read(
                table, [s.key for s in manifest.of(table.name) if not collected or store.has(table, s.key)]
            )
            for table in (ENVIRONMENTS, PROBLEMS)
        )
        listed = [Problem(**row) for row in problems.to_pylist()]
        return cls(environments.to_pylist(), listed, batches(manifest), manifest.settings, manifest.identity)

    @property
    def sources(self) -> set[str]:
        return {environment["source"] for environment in self.environments}

    @property
    def is_imported(self) -> bool:
        return bool(self.sources & IMPORTED)

    def publish(self, store: Store, banks: Collection[str], more: Sequence[Batch] = ()) -> None:
        """With `more` batches beside its own. `banks` are those that every trajectory should have."""
        listed = [*self.batches, *more]
        shards = [shard for batch in listed for shard in batch.shards()]
        for table, rows in ((ENVIRONMENTS, self.environments), (PROBLEMS, list(map(asdict, self.problems)))):
            shards.append(Shard(table.name, key := digest(rows)))
            if not store.has(table, key):
                store.write(table, key, table.from_rows(rows))
        manifest = Manifest(STAGE, tuple(shards), self.settings, missing=tuple(self._missing(listed, banks)))
        if _manifest(store).identity not in (self.identity, manifest.identity):
            raise InputError(
                f"another run changed the traces of experiment {store.experiment} during this one. The work "
                "of both is kept. Let the other end and run this again, or give it its own experiment.name."
            )
        store.publish(manifest)
        self.identity = manifest.identity

    def _missing(self, listed: Sequence[Batch], banks: Collection[str]) -> Iterator[str]:
        stored: Counter[Place] = Counter()
        unprobed: dict[Place, set[str]] = defaultdict(set)
        for batch in listed:
            stored[batch.place] += batch.trajectories
            unprobed[batch.place] |= set(banks) - batch.banks.keys()
        present = {place.model for place in stored}
        for row in self.environments:
            place = Place.of(row)
            absent_unseen = self.is_imported and row["scope"] == place.model and place.model not in present
            if stored[place] < row["problems"] and not absent_unseen:
                yield f"{place} has {stored[place]} of {row['problems']} trajectories"
            if unprobed[place]:
                yield f"{place} lacks probes: {', '.join(sorted(unprobed[place]))}"


def _manifest(store: Store) -> Manifest:
    return store.manifest(STAGE) or Manifest(STAGE, ())
