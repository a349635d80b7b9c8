"""How stored trajectories and their probe banks are laid out, for those who write and those who replay."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from unsettled.early_exit.tables import ENVIRONMENTS, PROBES, TRAJECTORIES
from unsettled.store.manifest import Manifest, Shard
from unsettled.store.store import Store

STAGE = "traces"


@dataclass(frozen=True, order=True)
class Place:
    """One split of an environment."""

    model: str
    benchmark: str
    seed: int
    split: str

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Place":
        return cls(row["model"], row["benchmark"], row["seed"], row["split"])

    def trajectory_id(self, problem_id: int) -> str:
        return f"{self.model}/{self.benchmark}/{self.seed}/{problem_id}"

    def __str__(self) -> str:
        return f"{self.model} on {self.benchmark}, seed {self.seed}, {self.split}"


@dataclass(frozen=True)
class Batch:
    """One shard of trajectories from one place, and the shard of probes that each bank has for all of them.

    A bank that is listed is whole, even with no rows: a trajectory may give it nothing to probe.
    """

    place: Place
    key: str
    trajectories: int
    banks: dict[str, str] = field(default_factory=dict)  # bank -> key of its shard

    def shards(self) -> list[Shard]:
        own = Shard(TRAJECTORIES.name, self.key, asdict(self.place) | {"trajectories": self.trajectories})
        return [own, *(Shard(PROBES.name, k, {"of": self.key, "bank": b}) for b, k in self.banks.items())]


@dataclass(frozen=True)
class Environment:
    """What the plan says of one place, with the batches that are stored for it."""

    place: Place
    scope: str
    problems: int
    budget: int
    answer_shape: str
    source: str
    batches: tuple[Batch, ...]

    @property
    def trajectories(self) -> int:
        return sum(batch.trajectories for batch in self.batches)

    @property
    def banks(self) -> set[str]:
        """The banks that every stored trajectory has."""
        return set.intersection(*(set(batch.banks) for batch in self.batches)) if self.batches else set()


def probe_settings(manifest: Manifest) -> dict[str, Any]:
    """What `collect.probes` was for the stored banks, whether they were made here or by the release."""
    return manifest.settings.get("probes", {}) | manifest.settings.get("released_probes", {})


def batches(manifest: Manifest) -> list[Batch]:
    banks: dict[str, dict[str, str]] = defaultdict(dict)
    for shard in manifest.of(PROBES.name):
        banks[shard.labels["of"]][shard.labels["bank"]] = shard.key
    return [
        Batch(Place.of(shard.labels), shard.key, shard.labels["trajectories"], banks[shard.key])
        for shard in manifest.of(TRAJECTORIES.name)
    ]


def environments(store: Store, manifest: Manifest) -> list[Environment]:
    stored = defaultdict(list)
    for batch in sorted(batches(manifest), key=lambda batch: batch.key):
        stored[batch.place].append(batch)
    plan = store.read(ENVIRONMENTS, [shard.key for shard in manifest.of(ENVIRONMENTS.name)]).to_pylist()
    columns = "scope", "problems", "budget", "answer_shape", "source"
    return [
        Environment(place, **{name: row[name] for name in columns}, batches=tuple(stored[place]))
        for place, row in sorted({Place.of(row): row for row in plan}.items())
        if row["problems"]
    ]
