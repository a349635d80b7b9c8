"""How stored trajectories and their probe banks are laid out, for those who write and those who replay."""

from collections import defaultdict
from dataclasses import asdict, dataclass, field

from unsettled.early_exit.tables import PROBES, TRAJECTORIES
from unsettled.store.manifest import Manifest, Shard

STAGE = "traces"


@dataclass(frozen=True, order=True)
class Place:
    """One split of an environment."""

    model: str
    benchmark: str
    seed: int
    split: str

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


def batches(manifest: Manifest) -> list[Batch]:
    banks: dict[str, dict[str, str]] = defaultdict(dict)
    for shard in manifest.of(PROBES.name):
        banks[shard.labels["of"]][shard.labels["bank"]] = shard.key
    found = []
    for shard in manifest.of(TRAJECTORIES.name):
        labels = dict(shard.labels)
        count = labels.pop("trajectories")
        found.append(Batch(Place(**labels), shard.key, count, banks[shard.key]))
    return found
