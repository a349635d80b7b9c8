"""Every family by name: the built-in ones, and those of the user's plug-in files."""

import runpy
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from functools import cache, partial
from inspect import signature
from pathlib import Path
from traceback import extract_tb
from typing import Any, get_args

import numpy as np

from unsettled.early_exit.rules import confidence, consensus, evidence, steps, streaks
from unsettled.early_exit.rules.probes import COLUMNS, Probes
from unsettled.early_exit.rules.rule import Comparison, Ending, Family, Knob, Scores
from unsettled.early_exit.settings import BANKS, Bank, Schedule
from unsettled.errors import InputError
from unsettled.store.identity import digest
from unsettled.store.records import reading

BUILT_IN = [
    family
    for module in (consensus, confidence, streaks, steps, evidence)
    for family in vars(module).values()
    if isinstance(family, Family)
]
_RECORDED = ("text", "token_ids", "logprobs")
_GRID_KEYS = {"family", "schedule", "threshold", "min_tokens", "after", "ending"}


def families(plugins: Sequence[Path] = ()) -> dict[str, Family]:
    known = {family.name: family for family in BUILT_IN}
    for path in map(Path.expanduser, plugins):
        with reading(path):
            version = digest(path.read_text(encoding="utf-8-sig"))
        with _users_code(str(path), f"the plug-in {path} failed to load"):
            defined = [value for value in runpy.run_path(str(path)).values() if isinstance(value, Family)]
        if not (defined := [family for family in defined if family not in BUILT_IN]):
            raise InputError(f"the plug-in {path} defines no family. Decorate a function with @signal().")
        for family in defined:
            if family.name in known or family.name in ("any", "all"):
                raise InputError(f"the plug-in {path} defines {family.name}, a name that is taken")
            known[family.name] = replace(family, version=version)
    return known


def signal(
    bank: Bank | None = None, stops_when: Comparison = ">=", ending: Ending = "probe"
) -> Callable[[Callable[..., float | None]], Family]:
    """Make a family of `function(probes, **knobs)`, which scores the latest of one trajectory's probes.

    `probes` has a sequence for each column of the `probes` view, ending at that probe, so the family is
    causal by construction. With no `bank`, each rule names a schedule.
    """
    if bank not in (None, *BANKS):
        raise InputError(f"write @signal(), or @signal(bank=...) with one of {', '.join(BANKS)}")
    if stops_when not in get_args(Comparison):
        raise InputError(f"stops_when must be one of {', '.join(get_args(Comparison))}")

    def define(function: Callable[..., float | None]) -> Family:
        def score(probes: Probes, **knobs: Knob) -> Scores:
            column = cache(partial(_readable, probes))
            values = np.empty(len(probes))
            with _users_code(function.__code__.co_filename, f"the signal {function.__name__} failed"):
                for i, first in enumerate(probes.offsets[probes.trajectory].tolist()):
                    values[i] = function(_SoFar(column, slice(first, i + 1)), **knobs)  # None becomes NaN
            return Scores(values, probes.rows)

        knobs = dict.fromkeys(list(signature(function).parameters)[1:], Knob)
        if taken := sorted(knobs.keys() & _GRID_KEYS):
            raise InputError(f"every grid has a key {taken[0]}, so give that parameter another name")
        schedule = Schedule(banks=(bank,)) if bank else None
        answers = bank not in ("margin", "entropy", "similarity")
        return Family(
            function.__name__,
            score,
            knobs,
            schedule,
            stops_when=stops_when,
            ending=ending if answers else "readout",
            answers=answers,
            columns=_RECORDED,
        )

    return define


class _SoFar:
    """One trajectory's probes up to the latest. It hands out copies, so a signal cannot alter the record."""

    def __init__(self, column: Callable[[str], Any], rows: slice) -> None:
        self._column, self._rows = column, rows

    def __getattr__(self, name: str) -> Any:
        if name not in (*COLUMNS, *_RECORDED):
            raise AttributeError(f"probes has no {name}. It has {', '.join(COLUMNS + _RECORDED)}")
        values = self.__dict__[name] = self._column(name)[self._rows].copy()
        return values


def _readable(probes: Probes, name: str) -> Any:
    if name in ("bank", "answer", "triggers", *_RECORDED):
        return [tuple(v) if isinstance(v, list) else v for v in probes.stored(name).to_pylist()]
    return getattr(probes, name)


@contextmanager
def _users_code(file: str, failure: str) -> Iterator[None]:
    """What it prints stays out of the results, and what it raises is named with its line in `file`."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except Exception as error:
        lines = [frame.lineno for frame in extract_tb(error.__traceback__) if frame.filename == file]
        where = f" at line {lines[-1]}" if lines else ""
        cause = error if isinstance(error, InputError) else repr(error)
        raise InputError(f"{failure}{where}: {cause}") from error
