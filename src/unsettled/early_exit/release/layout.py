"""Where the release keeps what. Models, seeds and roles come from the files, never from folder names."""

import gzip
import io
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import msgspec

from unsettled.early_exit.release import formats
from unsettled.early_exit.release.bundle import BROKEN, MAX_FILE_BYTES, Readers
from unsettled.errors import InputError

T = TypeVar("T")
Environment = tuple[str, str, int]  # model, benchmark, seed

SPLITS = "FalseConsensus/governor_v2/generated/split_manifest.json"
BANK_FOLDERS = {
    "dense": "dense_simple32",
    "events": "adaptive_simple32",
    "wording": "dense_certaindex32",
    "boundary": "boundary_simple32",
}
_PART = r"[^_./][^/]*"  # a leading underscore marks quarantined runs, a leading dot an archiver's litter
_RUN = rf"FalseConsensus/results/governor_v2/{_PART}__seed_\d+"
_RUN_FILE = r"main/(run_manifest|traj/problem_\d+)|({})/(probe_manifest|probes/problem_\d+)".format(
    "|".join(BANK_FOLDERS.values())
)
_DEER = rf"FalseConsensus/results/related_work/deer_confidence_bank_cap30(_heldout)?/(full|test)/{_PART}"
WANTED = re.compile(
    rf"(^|/)({re.escape(SPLITS)}|TokenDeprivation/data/{_PART}/test\.jsonl"
    rf"|{_RUN}/({_RUN_FILE})\.json|{_DEER}/(trials\.jsonl\.gz|bank_manifest\.json))$"
)


class Release:
    def __init__(self, path: Path, readers: Readers) -> None:
        roots = sorted((name.removesuffix(SPLITS) for name in readers if name.endswith(SPLITS)), key=len)
        if not roots:
            raise InputError(f"{path} is not the paper's release: it has no benchmark/{SPLITS}")
        self.root = roots[0]
        self.readers = {
            n.removeprefix(self.root): read for n, read in readers.items() if n.startswith(self.root)
        }

    def read(self, name: str) -> bytes:
        if name not in self.readers:
            raise self.fault(name, "is missing")
        try:
            content = self.readers[name]()
            if name.endswith(".gz"):
                content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_FILE_BYTES + 1)
        except BROKEN as error:
            raise self.fault(name, f"is truncated or unreadable ({error})") from error
        if len(content) > MAX_FILE_BYTES:
            raise self.fault(name, f"unpacks to more than {MAX_FILE_BYTES >> 20} MiB")
        return content.removeprefix(b"\xef\xbb\xbf")

    def load(self, name: str, kind: type[T]) -> T:
        return self._decode(name, self.read(name), kind)

    def load_lines(self, name: str, kind: type[T]) -> Iterator[T]:
        for number, line in enumerate(io.BytesIO(self.read(name)), 1):
            if line.strip():
                yield self._decode(f"{name}, line {number},", line, kind)

    def fault(self, name: str, what: str) -> InputError:
        return InputError(f"{self.root}{name} {what}. Nothing was imported.")

    @cached_property
    def runs(self) -> dict[str, set[str]]:
        """Each run's folder, with the names of the files under it."""
        runs = defaultdict(set)
        for name in self.readers:
            if run := re.match(_RUN, name):
                runs[run[0]].add(name[run.end() + 1 :])
        return dict(sorted(runs.items()))

    @cached_property
    def trial_files(self) -> dict[Environment, list[str]]:
        files = defaultdict(list)
        for folder in sorted({found[0] for name in self.readers if (found := re.match(_DEER, name))}):
            name = f"{folder}/trials.jsonl.gz"
            if (first := next(self.load_lines(name, formats.Origin), None)) is None:
                raise self.fault(name, "is empty")
            files[first.model, first.dataset, first.base_seed].append(name)
        return dict(files)

    def _decode(self, name: str, content: bytes, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(content, type=kind)
        except msgspec.ValidationError as error:
            raise self.fault(name, f"is not what the release holds there ({error})") from error
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise self.fault(name, f"is truncated or not JSON ({error})") from error
