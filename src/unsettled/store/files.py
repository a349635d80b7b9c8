"""Whole-or-absent files under a root, on a local disk or in object storage."""

import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
from pyarrow import fs

from unsettled.errors import InputError

T = TypeVar("T")
R = TypeVar("R")
REQUESTS_AT_ONCE = 16


@cache
def _mount(root: str) -> tuple[fs.FileSystem, str]:
    if "://" not in root:
        return fs.LocalFileSystem(), root
    try:  # a small object then takes one request, not a multipart upload's three
        return fs.FileSystem.from_uri(root.rstrip("/") + "?allow_delayed_open=true" * root.startswith("s3:"))
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"storage.root cannot be opened: {error}") from error


@dataclass(frozen=True)
class Files:
    """Names are relative to `root`, which is an absolute path or a URI."""

    root: str

    @property
    def filesystem(self) -> fs.FileSystem:
        return _mount(self.root)[0]

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, fs.LocalFileSystem)

    def path(self, name: str) -> str:
        return f"{_mount(self.root)[1]}/{name}"

    def names(self, folder: str, suffix: str) -> list[str]:
        with self._reading(folder):
            found = self.filesystem.get_file_info(fs.FileSelector(self.path(folder), allow_not_found=True))
        return sorted(f"{folder}/{info.base_name}" for info in found if info.base_name.endswith(suffix))

    def get(self, name: str) -> bytes | None:
        with (
            self._reading(name),
            suppress(FileNotFoundError),
            self.filesystem.open_input_file(self.path(name)) as file,
        ):
            return file.read()
        return None

    def each(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """`function` of each item: several at a time in object storage, where every request is a wait."""
        if self.is_local or len(items) < 2:
            return list(map(function, items))
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as threads:
            return list(threads.map(function, items))

    def put(self, name: str, content: bytes | pa.Buffer) -> None:
        try:
            if self.is_local:
                write_atomically(Path(self.path(name)), content)
            else:  # an object appears only when its upload completes
                with self.filesystem.open_output_stream(self.path(name), compression=None) as stream:
                    stream.write(content)
        except OSError as error:
            raise InputError(
                f"cannot write {self.path(name)}: {error.strerror or error}. Nothing stored was changed."
            ) from error

    def remove(self, name: str) -> None:
        try:
            self.filesystem.delete_file(self.path(name))
        except OSError as error:
            raise InputError(f"cannot remove {self.path(name)}: {error}") from error

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(f"cannot read {self.path(name)}: {error}") from error


def write_atomically(path: Path, content: bytes | pa.Buffer) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
