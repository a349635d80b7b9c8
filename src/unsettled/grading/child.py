"""The child process that does symbolic work, from both ends. It can be killed, and is kept between calls."""

import atexit
import contextlib
import fcntl
import json
import os
import resource
import signal
import subprocess
import sys
import threading
from pathlib import Path

from unsettled.errors import InputError

MEMORY_LIMIT_BYTES = 900 * 2**20
_READY = "ready\n"
_LAUNCH = "import sys; sys.path.append(sys.argv[1]); from unsettled.grading.child import serve; serve()"


class _Child:
    def __init__(self) -> None:
        watched, held = os.pipe()
        self.lifeline = os.fdopen(held, "wb")
        # Nothing is imported from the launch folder, whether it is on the path by default or by name.
        paths = [Path(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep)]
        kept = [str(path) for path in paths if path.is_absolute() and path.resolve() != Path.cwd()]
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", _LAUNCH, str(Path(__file__).parents[2]), str(watched)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd="/",
            env=os.environ | {"PYTHONHASHSEED": "0", "PYTHONPATH": os.pathsep.join(kept)},
            pass_fds=[watched],
            start_new_session=True,  # Ctrl-C is the parent's to handle
        )
        os.close(watched)

    def send(self, line: str) -> None:
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):  # a dead child shows as an empty reply
            print(line, file=self.process.stdin, flush=True)

    def receive(self) -> str:
        assert self.process.stdout
        return self.process.stdout.readline()

    def stop(self) -> int:
        self.process.kill()
        self.process.communicate()
        self.lifeline.close()
        return self.process.returncode


_child: _Child | None = None
_lock = threading.Lock()


def ask(reference: str, answer: str, timeout_s: float) -> bool | None:
    """The child's verdict, or None if the pair ran out of CPU time or memory."""
    with _lock:
        for _ in range(2):  # a child that died of something else gets one more try
            try:
                child = _running()
                child.send(json.dumps([reference, answer, timeout_s]))
                reply = child.receive()
            except BaseException:
                stop()  # or its late reply would be taken for the next pair's
                raise
            if reply:
                return bool(json.loads(reply))
            if stop() == -signal.SIGPROF:
                break
        return None


def stop() -> int | None:
    """End the child, if there is one, and return its exit status."""
    global _child
    child, _child = _child, None
    return child.stop() if child else None


def _running() -> _Child:
    global _child
    if _child is None:
        _child = _Child()
        if (greeting := _child.receive()) != _READY:
            cause = greeting.strip() or "its process ended at once"
            raise InputError(f"The grader's LaTeX parser did not load ({cause}). Reinstall unsettled.")
    return _child


def _disown() -> None:
    """A fork starts its own child, and must not keep its parent's alive."""
    global _child, _lock
    if _child:
        _child.lifeline.close()
    _child, _lock = None, threading.Lock()


atexit.register(stop)
os.register_at_fork(after_in_child=_disown)


def serve() -> None:
    """The child's loop: a line of JSON in, a line out.

    The kernel enforces both deaths, so they come even in the middle of one long multiplication: SIGIO when
    the parent's end of the lifeline closes, SIGPROF when a pair's CPU time is up.
    """
    for fatal in (signal.SIGIO, signal.SIGPROF):
        signal.signal(fatal, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [fatal])
    lifeline = int(sys.argv[2])
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    with contextlib.suppress(ValueError):  # a lower cap is already in force
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    replies, sys.stdout = sys.stdout, sys.stderr
    try:
        from unsettled.grading import equivalence, symbolic
    except Exception as error:
        print(repr(error), file=replies, flush=True)
        return
    symbolic.forbid_python()
    print(_READY, end="", file=replies, flush=True)
    for line in sys.stdin:
        reference, answer, timeout_s = json.loads(line)
        signal.setitimer(signal.ITIMER_PROF, timeout_s)
        try:
            verdict = equivalence.equal(reference, answer, symbolic.same)
        except MemoryError:  # earlier pairs may have filled the caches, so a fresh child has the last word
            return
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(verdict), file=replies, flush=True)
