"""The files of a folder, a tar or a zip, by name. An archive is never unpacked under its members' names."""

import lzma
import os
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from unsettled.errors import InputError

MAX_FILE_BYTES = 256 << 20
MAX_TOTAL_BYTES = 64 << 30
BROKEN = (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile, lzma.LZMAError, zlib.error)

Readers = dict[str, Callable[[], bytes]]


@contextmanager
def open_bundle(path: Path, wanted: re.Pattern[str]) -> Iterator[Readers]:
    """A reader for each file in whose name `wanted` finds a match."""
    with tempfile.TemporaryFile() as spool:
        try:
            readers = _folder(path, wanted) if path.is_dir() else _spool(_members(path), wanted, spool)
        except BROKEN as error:
            reason = getattr(error, "strerror", None) or "it is truncated, or not a tar or zip archive"
            raise InputError(f"cannot read {path}: {reason}") from error
        yield readers


def _folder(path: Path, wanted: re.Pattern[str]) -> Readers:
    readers: Readers = {}
    for folder, subfolders, files in os.walk(path):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        for file in files:
            if wanted.search(name := Path(folder, file).as_posix()):
                readers[name] = partial(_read_file, Path(name))
    return readers


def _read_file(path: Path) -> bytes:
    _check_size(str(path), path.stat().st_size)
    return path.read_bytes()


def _members(path: Path) -> Iterator[tuple[str, int, Callable[[], IO[bytes] | None]]]:
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as zipped:
            yield from (
                (f"{path}/{i.filename}", i.file_size, partial(zipped.open, i)) for i in zipped.filelist
            )
        return
    with tarfile.open(path) as tar:
        while member := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]  # else it remembers every member
            if member.isfile():
                yield f"{path}/{member.name}", member.size, partial(tar.extractfile, member)
        # tarfile takes a plain tar that is cut between members for a whole one, and skips checksums.
        tar.fileobj.seek(tar.offset)
        if len(tar.fileobj.read(1 << 20)) < tarfile.BLOCKSIZE:
            raise EOFError


def _spool(
    members: Iterator[tuple[str, int, Callable[[], IO[bytes] | None]]],
    wanted: re.Pattern[str],
    spool: IO[bytes],
) -> Readers:
    """A compressed tar can only be read in order, so the wanted files go into one nameless temporary file."""
    readers: Readers = {}
    total = 0
    for name, size, open_member in members:
        if (total := total + size) > MAX_TOTAL_BYTES:
            raise InputError(f"{name}: the archive unpacks to more than {MAX_TOTAL_BYTES >> 30} GiB")
        if wanted.search(name):
            _check_size(name, size)
            if member := open_member():
                readers[name] = partial(os.pread, spool.fileno(), size, spool.tell())
                spool.write(member.read())
    spool.flush()
    return readers


def _check_size(name: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"{name} is larger than {MAX_FILE_BYTES >> 20} MiB, the limit for one file")
