"""One experiment's window on a storage root.

Shards are named by their identity and shared by all experiments, so a rerun finds what is already done and
two runs cannot spoil each other's files. A shard shows in an experiment's views once a manifest lists it.
"""

import re
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from unsettled.errors import InputError
from unsettled.store.files import Files
from unsettled.store.manifest import Manifest, Shard
from unsettled.store.schema import FORMAT_VERSION, Table

FORMAT_FILE = "format.json"
_parquet = partial(pq.ParquetFile, page_checksum_verification=True, pre_buffer=True)


@dataclass(frozen=True)
class Format:
    version: int


@dataclass(frozen=True)
class Store:
    """Small and picklable: pass it to Ray tasks and actors."""

    files: Files
    experiment: str
    borrowed: dict[str, str] = field(default_factory=dict)  # stage -> the experiment that holds its manifest

    @classmethod
    def open(cls, root: str, experiment: str, borrowed: dict[str, str] | None = None) -> "Store":
        if "://" not in root:
            root = str(Path(root).expanduser().resolve())
        elif re.search("[@?]", root):
            raise InputError("storage.root may hold no key or option. Set them in the AWS_* variables.")
        if "/runtime_resources/working_dir_files/" in root:
            raise InputError(
                f"storage.root is {root}, inside the job's temporary copy of its working directory, where "
                "results would be lost. Give an absolute path that every node shares, or an s3:// URI."
            )
        store = cls(Files(root), experiment, borrowed or {})
        found = store._decode(FORMAT_FILE, Format)
        if found and found.version > FORMAT_VERSION:
            raise InputError(
                f"the store at {root} has format {found.version}, and this version of unsettled reads up to "
                f"format {FORMAT_VERSION}. Upgrade unsettled."
            )
        return store

    def create(self) -> None:
        """Mark the root as a store. Commands that only read leave an empty root untouched."""
        if self.files.get(FORMAT_FILE) is None:
            self.files.put(FORMAT_FILE, msgspec.json.encode(Format(FORMAT_VERSION)))

    def experiments(self) -> list[str]:
        return [Path(name).name for name in self.files.names("experiments", "")]

    def suggest_others(self) -> str:
        """To end a message that says that this experiment lacks something."""
        others = ", ".join(name for name in self.experiments() if name != self.experiment)
        return (
            f" The store also holds {others}: choose with experiment= or experiment.name=." if others else ""
        )

    # Shards

    @staticmethod
    def shard_name(table: str, key: str) -> str:
        return f"shards/{table}/{key}.parquet"

    def has(self, table: Table, key: str) -> bool:
        """Whether the shard is there and whole. A damaged one counts as absent, so a rerun replaces it."""
        return self._fault(self.shard_name(table.name, key)) is None

    def lacking(self, table: Table, keys: Sequence[str]) -> set[str]:
        found = self.files.each(lambda key: self.has(table, key), keys)
        return {key for key, whole in zip(keys, found, strict=True) if not whole}

    def faults(self, names: Sequence[str]) -> list[str]:
        """What is wrong with these stored Parquet files, going by every page's checksum."""
        return [fault for fault in self.files.each(self._fault, names) if fault]

    def keys(self, table: Table) -> list[str]:
        return [Path(name).stem for name in self.files.names(f"shards/{table.name}", ".parquet")]

    def write(self, table: Table, key: str, rows: pa.Table, **labels: Any) -> Shard:
        self._put(self.shard_name(table.name, key), table, rows)
        return Shard(table.name, key, labels)

    def read(self, table: Table, keys: Sequence[str], columns: Sequence[str] | None = None) -> pa.Table:
        return self._get([self.shard_name(table.name, key) for key in keys], table, columns)

    # Logs

    def log_names(self, table: Table) -> list[str]:
        return self.files.names(f"experiments/{self.experiment}/logs/{table.name}", ".parquet")

    def append(self, table: Table, rows: pa.Table) -> None:
        """Add rows to a log. They are visible at once and never rewritten."""
        name = f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.parquet"
        self._put(f"experiments/{self.experiment}/logs/{table.name}/{name}", table, rows)

    def read_log(self, table: Table, columns: Sequence[str] | None = None) -> pa.Table:
        return self._get(self.log_names(table), table, columns)

    # Manifests

    def publish(self, manifest: Manifest) -> None:
        self.create()
        self.files.put(self._manifest_name(manifest.stage), msgspec.json.encode(manifest))

    def manifest(self, stage: str) -> Manifest | None:
        return self._decode(self._manifest_name(stage), Manifest)

    def manifests(self) -> list[Manifest]:
        own = self.files.names(f"experiments/{self.experiment}/manifests", ".json")
        stages = sorted({Path(name).stem for name in own} | self.borrowed.keys())
        return [manifest for stage in stages if (manifest := self.manifest(stage))]

    def is_current(self, manifest: Manifest) -> bool:
        """False once a stage that it was derived from has changed. The views then leave it out."""
        for stage, identity in manifest.requires.items():
            source = self.manifest(stage)
            if source is None or source.identity != identity or not self.is_current(source):
                return False
        return True

    def _manifest_name(self, stage: str) -> str:
        return f"experiments/{self.borrowed.get(stage, self.experiment)}/manifests/{stage}.json"

    def _decode(self, name: str, kind: type[Any]) -> Any:
        content = self.files.get(name)
        try:
            return None if content is None else msgspec.json.decode(content, type=kind)
        except ValueError as error:
            raise InputError(self._damaged(name, error)) from error

    def _put(self, name: str, table: Table, rows: pa.Table) -> None:
        schema = table.schema.with_metadata({"unsettled.format": str(FORMAT_VERSION)})
        sink = pa.BufferOutputStream()
        pq.write_table(rows.cast(schema), sink, compression="zstd", write_page_checksum=True)
        self.files.put(name, sink.getvalue())

    def _get(self, names: Sequence[str], table: Table, columns: Sequence[str] | None) -> pa.Table:
        wanted = list(columns or table.schema.names)

        def read(name: str) -> pa.Table:
            try:
                with _parquet(self.files.path(name), filesystem=self.files.filesystem) as file:
                    return file.read(wanted, use_threads=False)
            except (OSError, pa.ArrowException) as error:
                raise InputError(
                    self._fault(name) or f"cannot read {self.files.path(name)}: {error}"
                ) from error

        return pa.concat_tables([table.schema.empty_table().select(wanted), *self.files.each(read, names)])

    def _fault(self, name: str) -> str | None:
        """Fetching comes first and raises, so that a network's failure is never taken for a lost shard."""
        if (content := self.files.get(name)) is None:
            return f"{self.files.path(name)} is missing. Rerun the command that wrote it."
        try:
            for _ in _parquet(pa.BufferReader(content)).iter_batches(4096, use_threads=False):
                pass
        except (OSError, ValueError, pa.ArrowException) as error:
            return self._damaged(name, error)
        return None

    def _damaged(self, name: str, error: Exception) -> str:
        reason = " ".join(str(error).split())
        return (
            f"{self.files.path(name)} is damaged ({reason}). Delete it and rerun the command that wrote it."
        )
