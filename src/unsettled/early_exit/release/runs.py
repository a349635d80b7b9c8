"""One run of the release: its trajectories and banks, each checked against the others and then stored."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import msgspec
import pyarrow as pa

from unsettled.early_exit.release import formats, rows
from unsettled.early_exit.release.layout import BANK_FOLDERS, Environment, Release
from unsettled.early_exit.tables import PROBES, TRAJECTORIES
from unsettled.early_exit.traces import Batch, Place
from unsettled.store.identity import digest
from unsettled.store.schema import Table
from unsettled.store.store import Store

VERSION = 1  # part of each shard's identity: raise it when the same files would give other rows
BATCH_TRAJECTORIES = 300

Problems = Mapping[int, tuple[str, formats.Problem]]  # by id, each with its split


@dataclass(frozen=True)
class Run:
    release: Release
    folder: str
    settings: formats.RunSettings

    @property
    def environment(self) -> Environment:
        return self.settings.model, self.settings.dataset, self.settings.base_seed

    def store(self, store: Store, splits: Sequence[str], problems: Problems) -> Iterator[Batch]:
        for name in sorted(self.release.runs[self.folder]):
            numbered = re.search(r"problem_(\d+)", name)
            if numbered and problems.get(int(numbered[1]), [None])[0] not in self.settings.split_labels:
                raise self.release.fault(f"{self.folder}/{name}", "is for a problem that is not in this run")
        for split in splits:
            ids = [i for i, (its_split, _) in problems.items() if its_split == split]
            for start in range(0, len(ids), BATCH_TRAJECTORIES):
                records = [
                    self._trajectory(i, problems[i][1]) for i in ids[start : start + BATCH_TRAJECTORIES]
                ]
                yield self._store_batch(store, Place(*self.environment, split), records)

    def _store_batch(self, store: Store, place: Place, records: list[formats.Trajectory]) -> Batch:
        def keep(table: Table, identity: object, to_rows: Callable[[], pa.Table]) -> str:
            key = digest(VERSION, place, hashlib.sha256(msgspec.msgpack.encode(identity)).hexdigest())
            if not store.has(table, key):
                store.write(table, key, to_rows())
            return key

        named = {place.trajectory_id(record.problem_id): record for record in records}
        batch = Batch(
            place, keep(TRAJECTORIES, records, partial(rows.trajectory_rows, place, records)), len(named)
        )
        if self._trials:
            trials = {name: self._trials_of(record) for name, record in named.items()}
            batch.banks["deer"] = keep(PROBES, ("deer", trials), partial(rows.trial_rows, trials))
        for bank in BANK_FOLDERS:
            begun = any(self._probe_file(bank, record) in self.release.readers for record in records)
            if begun or bank in ("dense", "events"):
                probes = {name: self._probes(bank, record) for name, record in named.items()}
                batch.banks[bank] = keep(PROBES, (bank, probes), partial(rows.probe_rows, bank, probes))
        return batch

    def _probe_file(self, bank: str, record: formats.Trajectory) -> str:
        return f"{self.folder}/{BANK_FOLDERS[bank]}/probes/problem_{record.problem_id}.json"

    def _trajectory(self, problem_id: int, problem: formats.Problem) -> formats.Trajectory:
        name = f"{self.folder}/main/traj/problem_{problem_id}.json"
        record = self.release.load(name, formats.Trajectory)
        if (record.run_settings, record.problem_id) != (self.settings, problem_id):
            raise self.release.fault(name, "belongs to another run or problem")
        if (record.problem, str(record.target)) != (problem.problem, str(problem.answer)):
            raise self.release.fault(
                name, f"has another problem or answer than {self.settings.dataset}/test.jsonl"
            )
        return record

    def _probes(self, bank: str, record: formats.Trajectory) -> list[formats.Probe]:
        name = self._probe_file(bank, record)
        if bank == "boundary" and self._trials and not self._trials_of(record):
            return []  # a trajectory without a "wait" has no boundary file
        file = self.release.load(name, formats.ProbeFile)
        if ("adaptive" in file.schema_version) != (bank == "events"):
            raise self.release.fault(name, "belongs to another bank")
        if len({probe.token_position for probe in file.probes}) < len(file.probes):
            raise self.release.fault(name, "has two probes at one position")
        self._check_origin(name, file, record)
        return file.probes

    @cached_property
    def _trials(self) -> dict[int, tuple[str, formats.TrialRecord]]:
        """DEER's records by problem, each with its file. A model has them for all of its runs or for none."""
        files = self.release.trial_files
        if self.environment not in files and any(model == self.settings.model for model, *_ in files):
            raise self.release.fault(self.folder, "has no trials.jsonl.gz under results/related_work")
        return {
            record.problem_id: (name, record)
            for name in files.get(self.environment, [])
            for record in self.release.load_lines(name, formats.TrialRecord)
        }

    def _trials_of(self, record: formats.Trajectory) -> list[formats.Trial]:
        if record.problem_id not in self._trials:
            name = self.release.trial_files[self.environment][0]
            raise self.release.fault(name, f"lacks problem {record.problem_id}")
        name, found = self._trials[record.problem_id]
        self._check_origin(name, found, record)
        return found.trials

    def _check_origin(self, name: str, origin: formats.Origin, record: formats.Trajectory) -> None:
        probed = (
            origin.model,
            origin.dataset,
            origin.base_seed,
            origin.problem_id,
            origin.main_token_count_recorded,
        )
        if probed != (*self.environment, record.problem_id, record.tokens_used):
            raise self.release.fault(
                name, f"holds probes of another trajectory than problem {record.problem_id}'s"
            )
