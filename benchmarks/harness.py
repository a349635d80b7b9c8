"""What every benchmark reports: our figure beside a baseline measured in the same run."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Figure:
    name: str
    ours: float
    baseline: float
    unit: str
    against: str  # what the baseline is
    target: str  # in words, such as "at least 3 times less"


@dataclass(frozen=True)
class Usage:
    wall_s: float
    cpu_s: float


def best_of(
    repeats: int, work: Callable[[], object], clock: Callable[[], float] = time.perf_counter
) -> float:
    times = []
    for _ in range(repeats):
        started = clock()
        work()
        times.append(clock() - started)
    return min(times)


def run_python(*arguments: object) -> Usage:
    """Run a fresh interpreter to its end. `run_python("-m", "unsettled", ...)` times a command."""
    started = time.perf_counter()
    with tempfile.TemporaryFile() as log:
        child = subprocess.Popen(
            [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=log
        )
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            log.seek(0)
            raise RuntimeError(f"{arguments} failed:\n{log.read().decode()}")
    return Usage(time.perf_counter() - started, usage.ru_utime + usage.ru_stime)


def watch_python(*arguments: object) -> float:
    """Run a fresh interpreter and return the peak megabytes of its largest process, Ray's included."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    child, peak = psutil.Popen([sys.executable, *map(str, arguments)], **quiet), 0
    while child.poll() is None:
        with suppress(psutil.Error, OSError):
            peak = max(peak, *map(_peak_kb, [child, *child.children(True)]))
        time.sleep(0.05)
    if child.returncode:
        raise RuntimeError(f"{arguments} failed")
    return peak / 1024


def _peak_kb(process: psutil.Process) -> int:
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return int(found[1]) if found else 0
