"""The rule file: one rule, with everything that it takes to apply it as it was replayed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import pydantic

from unsettled.early_exit import traces
from unsettled.early_exit.certification.settings import Weighting
from unsettled.early_exit.collection.settings import AnswerShape, ProbeSettings
from unsettled.early_exit.protocol import Protocol
from unsettled.early_exit.rules.grid import expand
from unsettled.early_exit.rules.rule import Rule
from unsettled.early_exit.settings import RuleSettings, Schedule
from unsettled.errors import InputError
from unsettled.grading import grader
from unsettled.settings import explain, section
from unsettled.store.records import reading

MAX_BYTES = 1 << 20


@section
class Certificate:
    """With this confidence, the rule's expected drop on problems like those tested is below the bound."""

    max_drop_pp: float
    confidence: float
    weighting: Weighting
    tested_on: str
    problems: int
    rules_searched: int
    drop_pp: float  # these two as observed on the tested problems
    net_saving: float


@section
class Data:
    experiment: str
    traces: str  # the identity of their manifest
    sources: tuple[str, ...]
    budgets: dict[str, int]  # by benchmark
    grader: str


@section
class RuleFile:
    format: Literal[1]
    rule_id: str
    model: str
    certificate: Certificate | None
    grid: dict[str, Any]  # holds just this rule, its ending included
    schedules: dict[str, Schedule]
    versions: dict[str, str]  # by family. Plug-ins are named, never carried: reading a file runs no code
    answer_shape: AnswerShape
    probes: ProbeSettings
    data: Data

    def rule(self, plugins: Sequence[Path] = ()) -> Rule:
        rules = expand(RuleSettings(self.schedules, {"rule": self.grid}, tuple(plugins)))
        if [rule.id for rule in rules] != [self.rule_id]:
            raise InputError(f"the rule file was edited: its grid is no longer {self.rule_id}")
        if changed := [name for name, now in _versions(rules[0]).items() if self.versions.get(name) != now]:
            raise InputError(f"the family {changed[0]} has changed since the rule file was written")
        return rules[0]

    def encode(self) -> bytes:
        return pydantic.TypeAdapter(RuleFile).dump_json(self, indent=2) + b"\n"


def read(path: Path) -> RuleFile:
    with reading(path):
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is too large to be a rule file")
        text = path.read_text(encoding="utf-8-sig")
    try:
        return pydantic.TypeAdapter(RuleFile).validate_json(text)
    except pydantic.ValidationError as error:
        raise InputError(f"{path} is not a rule file of this version: {explain(error)}") from error


def describe(protocol: Protocol, rule: Rule, model: str, certificate: Certificate | None) -> RuleFile:
    environments = [e for e in protocol.development + protocol.held_out if e.place.model == model]
    shapes = {environment.answer_shape for environment in environments}
    if len(shapes) > 1 and reads_shape(rule):
        raise InputError(
            f"{rule.id} judges answers by their benchmark's shape, and a live request names no benchmark. "
            "Choose a rule with validity=nonempty."
        )
    data = Data(
        protocol.store.experiment,
        protocol.traces.identity,
        tuple(sorted({environment.source for environment in environments})),
        {environment.place.benchmark: environment.budget for environment in environments},
        grader.version(),
    )
    rest: dict[str, Any] = {
        "schedules": rule.schedules(),
        "answer_shape": shapes.pop() if len(shapes) == 1 else "any",
        "probes": traces.probe_settings(protocol.traces),
    }
    return RuleFile(1, rule.id, model, certificate, rule.grid(), versions=_versions(rule), data=data, **rest)


def reads_shape(rule: Rule) -> bool:
    return any(("validity", "shape") in signal.knobs for signal in rule.signals)


def _versions(rule: Rule) -> dict[str, str]:
    return {signal.name: signal.family.version for signal in rule.signals}
