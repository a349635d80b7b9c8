"""Every family by name: the built-in ones, and those of the user's plug-in files."""

import runpy
from collections.abc import Callable, Sequence
from dataclasses import replace
from inspect import signature
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np

from unsettled.early_exit.rules import confidence, consensus, evidence, steps, streaks
from unsettled.early_exit.rules.probes import COLUMNS, Probes
from unsettled.early_exit.rules.rule import Ending, Family, Knob, Scores
from unsettled.early_exit.settings import Bank, Schedule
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


def families(plugins: Sequence[Path] = ()) -> dict[str, Family]:
    known = {family.name: family for family in BUILT_IN}
    for path in plugins:
        with reading(path):
            version = digest(path.read_text(encoding="utf-8-sig"))
        try:
            defined = [value for value in runpy.run_path(str(path)).values() if isinstance(value, Family)]
        except Exception as error:
            raise InputError(f"the plug-in {path} failed to load: {error!r}") from error
        if not (defined := [family for family in defined if family not in BUILT_IN]):
            raise InputError(f"the plug-in {path} defines no family. Decorate a function with @signal.")
        for family in defined:
            if family.name in known or family.name in ("any", "all"):
                raise InputError(f"the plug-in {path} defines {family.name}, a name that is taken")
            known[family.name] = replace(family, version=version)
    return known


def signal(
    bank: Bank | None = None, stops_when: Literal[">", ">=", "<", "<="] = ">=", ending: Ending = "probe"
) -> Callable[[Callable[..., float | None]], Family]:
    """Make a family of `function(probes, **knobs)`, which scores the latest of one trajectory's probes.

    `probes` has a sequence for each column of the `probes` view, ending at that probe, so the family is
    causal by construction. With no `bank`, each rule names a schedule.
    """

    def define(function: Callable[..., float | None]) -> Family:
        def score(probes: Probes, **knobs: Knob) -> Scores:
            columns = {name: _readable(probes, name) for name in (*COLUMNS, *_RECORDED)}
            values = np.empty(len(probes))
            for i, first in enumerate(probes.offsets[probes.trajectory].tolist()):
                so_far = SimpleNamespace(**{name: column[first : i + 1] for name, column in columns.items()})
                try:
                    values[i] = function(so_far, **knobs)  # None becomes NaN
                except Exception as error:
                    raise InputError(f"the signal {function.__name__} failed: {error!r}") from error
            return Scores(values, probes.rows)

        knobs = dict.fromkeys(list(signature(function).parameters)[1:], Knob)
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


def _readable(probes: Probes, name: str) -> Any:
    if name in ("bank", "answer", "triggers", *_RECORDED):
        return probes.stored(name).to_pylist()
    return getattr(probes, name).copy()
