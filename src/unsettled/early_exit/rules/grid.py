"""From grids in YAML to rules."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field, FiniteFloat

from unsettled.early_exit.rules.families import families
from unsettled.early_exit.rules.rule import Combination, Ending, Family, Rule, Signal
from unsettled.early_exit.settings import RuleSettings, Schedule
from unsettled.errors import InputError
from unsettled.settings import explain

MAX_RULES = 1_000_000
MAX_NESTING = 8
Position = Annotated[int, Field(ge=0, le=2**31 - 1)]
Share = Annotated[float, Field(gt=0, le=1)]
_adapter = cache(pydantic.TypeAdapter)


def expand(settings: RuleSettings) -> list[Rule]:
    """Every distinct rule of every grid, with those that share a signal next to each other."""
    grids = Grids(settings)
    rules: dict[str, Rule] = {}
    for name, grid in settings.grids.items():
        if grid is not None:
            rules |= {rule.id: rule for rule in grids.rules(grid, f"rules.grids.{name}")}
            _check_count(len(rules), "rules.grids")
    if not rules:
        raise InputError("rules.grids holds no rule")
    return list(rules.values())


class Grids:
    def __init__(self, settings: RuleSettings) -> None:
        self.schedules = settings.schedules
        self.families = families(settings.plugins)

    def rules(self, grid: Any, where: str, depth: int = 0) -> list[Rule]:
        known = [*self.families, "any", "all"]
        if not isinstance(grid, dict) or grid.get("family") not in known:
            raise InputError(f"{where}.family must be one of {', '.join(known)}")
        if depth > MAX_NESTING:
            raise InputError(f"{where}: combinations may be nested {MAX_NESTING} deep at most")
        if grid["family"] in self.families:
            return list(self._single(self.families[grid["family"]], grid, where))
        return list(self._combined(grid, where, depth))

    def _single(self, family: Family, grid: dict[str, Any], where: str) -> Iterator[Rule]:
        kinds: dict[str, Any] = (
            {} if family.schedule else {"schedule": Literal[tuple(self.schedules) or ("",)]}
        )
        kinds |= family.knobs | {"after": Position}
        acting: dict[str, Any] = {"ending": Ending if family.answers else Literal["readout"]}
        if family.threshold:
            acting[family.threshold] = Share if family.threshold == "share" else FiniteFloat
        acting["min_tokens"] = Position
        given = {"after": 0, "min_tokens": 0, "ending": family.ending} | grid
        values = _values(given, kinds | acting, where)
        for knobs in _cross(values, kinds):
            name, after = knobs.pop("schedule", None), knobs.pop("after")
            signal = Signal(family, tuple(knobs.items()), self._schedule(family, name, where), name, after)
            for act in _cross(values, acting):
                yield Rule(signal, act.get(family.threshold or "", 1.0), act["min_tokens"], act["ending"])

    def _schedule(self, family: Family, name: str, where: str) -> Schedule:
        schedule = family.schedule or self.schedules[name]
        if family.banks and (schedule.triggers or schedule.gap or schedule.limit):
            raise InputError(f"{where}.schedule: {family.name} needs one with no triggers, gap or limit")
        return replace(schedule, banks=family.banks) if family.banks else schedule

    def _combined(self, grid: dict[str, Any], where: str, depth: int) -> Iterator[Rule]:
        grid = dict(grid)
        listed = grid.pop("members", None)
        if not isinstance(listed, list) or len(listed) < 2:
            raise InputError(f"{where}.members must list two or more grids")
        members = [self.rules(member, f"{where}.members[{i}]", depth + 1) for i, member in enumerate(listed)]
        readout = any(rule.ending == "readout" for rules in members for rule in rules)
        acting = {"min_tokens": Position, "ending": Literal["readout"] if readout else Ending}
        values = _values({"min_tokens": 0, "ending": "readout" if readout else "probe"} | grid, acting, where)
        _check_count(math.prod(map(len, [*members, *values.values()])), where)
        for chosen in product(*members):
            combination = Combination(grid["family"], chosen)
            yield from (Rule(combination, **act) for act in _cross(values, acting))


def _values(grid: dict[str, Any], kinds: dict[str, Any], where: str) -> dict[str, list[Any]]:
    if unknown := sorted(map(str, grid.keys() - kinds.keys() - {"family"})):
        raise InputError(f"{where}.{unknown[0]}: unknown key. {grid['family']} takes {', '.join(kinds)}.")
    values = {}
    for name, kind in kinds.items():
        if grid.get(name) in (None, []):
            raise InputError(f"{where}.{name} needs a value or a list of values")
        listed = grid[name] if isinstance(grid[name], list) else [grid[name]]
        try:
            values[name] = [_adapter(kind).validate_python(value) for value in listed]
        except pydantic.ValidationError as error:
            raise InputError(f"{where}.{name}: {explain(error)}") from error
    _check_count(math.prod(map(len, values.values())), where)
    return values


def _cross(values: dict[str, list[Any]], names: dict[str, Any]) -> Iterator[dict[str, Any]]:
    return (dict(zip(names, chosen, strict=True)) for chosen in product(*(values[name] for name in names)))


def _check_count(rules: int, where: str) -> None:
    if rules > MAX_RULES:
        raise InputError(f"{where} holds {rules:,} rules; the limit is {MAX_RULES:,}")
