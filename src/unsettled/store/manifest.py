"""A manifest makes one stage's shards visible, all at once."""

from dataclasses import dataclass, field
from typing import Any

from unsettled.store.identity import digest


@dataclass(frozen=True)
class Shard:
    table: str
    key: str  # a digest of the shard's items and of every setting that could change its content
    labels: dict[str, Any] = field(default_factory=dict)  # what the stage needs to find it again


@dataclass(frozen=True)
class Manifest:
    stage: str
    shards: tuple[Shard, ...]
    settings: dict[str, Any] = field(default_factory=dict)  # what the stage was run with
    requires: dict[str, str] = field(default_factory=dict)  # identities of the stages it was derived from
    missing: tuple[str, ...] = ()  # in plain words, what the stage has yet to produce

    @property
    def identity(self) -> str:
        return digest(sorted((shard.table, shard.key) for shard in self.shards))

    def of(self, table: str) -> list[Shard]:
        return [shard for shard in self.shards if shard.table == table]
