"""`import` and `sweep` on ten times the release, and a sweep of 100,000 rules."""

import gzip
import os
import re
import shutil
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import Figure, watch_python
from unsettled.early_exit.release.bundle import open_bundle
from unsettled.early_exit.release.layout import WANTED

TIMES = 10
SEED = re.compile(rb'(?<=__seed_)\d+|(?<="base_seed": )\d+|(?<="base_seed":)\d+')
MANY_RULES = (
    f"rules.grids.consensus.window_size={list(range(2, 34))}",
    "rules.grids.consensus.share=[0.6,0.7,0.8,0.9,1.0]",
    f"rules.grids.consensus.min_tokens={list(range(0, 5120, 256))}",
)


class Used(NamedTuple):
    wall_s: float
    peak_mb: float


def measure(release: Path) -> list[Figure]:
    with tempfile.TemporaryDirectory() as scratch:

        def run(store: str, *words: object) -> Used:
            root, started = f"storage.root={scratch}/{store}", time.perf_counter()
            peak_mb = watch_python("-m", "unsettled", *words, "experiment=paper", root)
            return Used(time.perf_counter() - started, peak_mb)

        used = {}
        for times in (1, TIMES):
            folder = _repeat(release, Path(scratch, "release"), times)
            used["`import`", times] = run(str(times), "import", folder)
            shutil.rmtree(folder)
            used["`sweep` with no stored grades", times] = run(str(times), "sweep")
            for derived in ("rule_metrics", "rules"):
                shutil.rmtree(Path(scratch, str(times), "shards", derived))
            used["`sweep` on stored grades", times] = run(str(times), "sweep")
        many = run("1", "sweep", *MANY_RULES)

    figures = []
    for name in dict.fromkeys(name for name, _ in used):
        small, large, label = used[name, 1], used[name, TIMES], f"{name}, {TIMES} times the release"
        figures += [
            Figure(f"{label}: time", large.wall_s, small.wall_s, "s", "the release", "at least 1/12"),
            Figure(f"{label}: memory", large.peak_mb, small.peak_mb, "MB", "the release", "at least 1/2"),
        ]
    few = used["`sweep` on stored grades", 1]
    return [
        *figures,
        Figure(
            "`sweep` of 103,054 rules: time", many.wall_s, few.wall_s, "s", "3,534 rules", "at least 1/29"
        ),
        Figure("`sweep` of 103,054 rules: memory", many.peak_mb, 1024, "MB", "the limit", "above 1"),
    ]


def _repeat(release: Path, folder: Path, times: int) -> Path:
    """A release in which every run is there that many times, under other seeds."""
    with open_bundle(release, WANTED) as readers:
        for name, read in readers.items():
            inside, packed = WANTED.search(name)[0].lstrip("/"), name.endswith(".gz")
            content = gzip.decompress(read()) if packed else read()
            for copy in range(times):
                path = folder / _reseed(inside.encode(), copy).decode()
                path.parent.mkdir(parents=True, exist_ok=True)
                copied = _reseed(content, copy)
                path.write_bytes(gzip.compress(copied, 1) if packed else copied)
    os.sync()  # or the import would wait for these writes
    return folder


def _reseed(text: bytes, copy: int) -> bytes:
    return SEED.sub(lambda seed: b"%d" % (int(seed[0]) + 100 * copy), text) if copy else text
