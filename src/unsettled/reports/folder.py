"""A report's folder, in the store or wherever the user wants it."""

from pathlib import Path

from unsettled.errors import InputError
from unsettled.reports.page import PAGE
from unsettled.store.files import Files
from unsettled.store.store import Store

CONTENTS = "report-files.txt"
SUBFOLDERS = ("figures", "tables")


def place(store: Store, out: str | Path | None) -> Files:
    if out is None:
        return Files(f"{store.files.root.rstrip('/')}/experiments/{store.experiment}/report")
    if "://" in str(out):
        raise InputError(f"{out} is not a local folder. To write to object storage, set storage.root.")
    return Files(str(Path(out).expanduser().resolve()))


def write(folder: Files, made: dict[str, bytes]) -> str:
    """Returns the page's path. What only an earlier report wrote is removed; any other file stays."""
    earlier = (folder.get(CONTENTS) or b"").decode(errors="replace").splitlines()
    folder.each(lambda name: folder.put(name, made[name]), list(made))
    present = {name for subfolder in SUBFOLDERS for name in folder.names(subfolder, "")}
    folder.each(folder.remove, sorted(present.intersection(earlier) - made.keys()))
    folder.put(CONTENTS, "".join(f"{name}\n" for name in made).encode())
    return f"{folder.root}/{PAGE}"
