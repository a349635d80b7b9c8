"""Progress on stderr: a live bar on a terminal, an occasional line in a log."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)

LOG_EVERY_S = 10


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with the number of items just finished."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), redirect_stdout=False) as bar:
            task = bar.add_task(label, total=total)
            yield lambda items: bar.advance(task, items)
        return

    done, logged_at = 0, time.monotonic()

    def advance(items: int) -> None:
        nonlocal done, logged_at
        done += items
        if done >= total or time.monotonic() - logged_at > LOG_EVERY_S:
            logged_at = time.monotonic()
            log.info("%s: %s of %s", label, f"{done:,}", f"{total:,}")

    yield advance
