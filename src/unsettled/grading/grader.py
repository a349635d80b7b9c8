"""Is an answer equal to its reference?"""

import functools
import threading
from collections.abc import Sequence
from enum import StrEnum
from importlib import metadata

from unsettled.errors import InputError
from unsettled.grading import child

REVISION = 1  # Raise it whenever a change could alter a verdict: stored verdicts are keyed on it.
LIBRARIES = ("sympy", "math-verify", "latex2sympy2-extended")

_KNOWN = (
    (r"\frac{6}{8}", "0.75", True),
    ("13535", "13536", False),
    (r"(2,\infty)", r"[2,\infty)", False),
    (r"\frac{1}{\sqrt{3}}", r"\frac{\sqrt3}{3}", True),
    ("6", r"\gcd(12,18)", True),  # these two reach the child process and its parser
    ("5", r"\gcd(12,18)", False),
)
_SELF_CHECK_TIMEOUT_S = 30.0
_arithmetic_lock = threading.Lock()  # mpmath changes its working precision as it goes


class Outcome(StrEnum):
    equal = "equal"
    unequal = "unequal"
    timeout = "timeout"


@functools.cache
def version() -> str:
    """Names everything a verdict depends on. Safe in a file name."""
    try:
        installed = [f"{name}-{metadata.version(name)}".replace("+", "-") for name in LIBRARIES]
    except metadata.PackageNotFoundError as error:
        raise InputError(f"The grader needs {error.name}, which is missing. Reinstall unsettled.") from error
    return "_".join([f"r{REVISION}", *installed])


def grade(pairs: Sequence[tuple[str, str]], timeout_s: float) -> list[Outcome]:
    """The outcome of each (reference, answer), in order. `timeout_s` is the CPU time one pair may take."""
    if not 0 < timeout_s < float("inf"):
        raise InputError(f"grading.timeout_s is {timeout_s}. Give a number of seconds above 0.")
    outcomes = {pair: _judge(*pair, timeout_s) for pair in dict.fromkeys(pairs)}
    return [outcomes[pair] for pair in pairs]


def self_check() -> None:
    """Refuse to go on with a grader that lacks a library or misjudges known pairs."""
    version()
    for reference, answer, equal in _KNOWN:
        outcome = _judge(reference, answer, _SELF_CHECK_TIMEOUT_S)
        if outcome != (Outcome.equal if equal else Outcome.unequal):
            raise InputError(
                f"The grader failed its self-check: {answer} against {reference} gave '{outcome}'. "
                f"Reinstall unsettled with its pinned versions of {', '.join(LIBRARIES)}."
            )


def _judge(reference: str, answer: str, timeout_s: float) -> Outcome:
    from unsettled.grading import equivalence, numeric  # mpmath loads only when there is something to grade

    equal: bool | None
    try:
        with _arithmetic_lock:
            equal = equivalence.equal(reference, answer, numeric.same)
    except numeric.Undecided:
        equal = child.ask(reference, answer, timeout_s)
    return {True: Outcome.equal, False: Outcome.unequal, None: Outcome.timeout}[equal]
