"""Everything that a verdict depends on, gathered in one place so that it can be hashed and sealed."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from unsettled.early_exit import replay, traces
from unsettled.early_exit.grades import Judges
from unsettled.early_exit.rules.grid import expand
from unsettled.early_exit.rules.rule import Rule, Signal
from unsettled.early_exit.settings import GateSettings, RuleSettings
from unsettled.early_exit.tables import PROBLEMS
from unsettled.early_exit.traces import Environment
from unsettled.errors import InputError
from unsettled.grading.settings import GradingSettings
from unsettled.store.identity import digest
from unsettled.store.manifest import Manifest
from unsettled.store.store import Store

log = logging.getLogger(__name__)

OPEN_SCOPES = ("train", "dev")


@dataclass(frozen=True)
class Protocol:
    store: Store
    traces: Manifest
    rules: list[Rule]
    gates: GateSettings
    judges: Judges
    development: list[Environment]
    held_out: list[Environment]

    @classmethod
    def of(
        cls, store: Store, rules: RuleSettings, gates: GateSettings, grading: GradingSettings
    ) -> "Protocol":
        expanded, judges = expand(rules), Judges.of(grading)
        if (manifest := store.manifest(traces.STAGE)) is None:
            raise InputError(
                f"experiment {store.experiment} has no traces under {store.files.root}. "
                f"Run `unsettled import` or `unsettled collect` first.{store.suggest_others()}"
            )
        every = traces.environments(store, manifest)
        every = [replace(e, budget=min(e.budget, rules.budget or e.budget)) for e in every]
        if unknown := {name for name, _, _ in judges.supplied} - {e.place.benchmark.lower() for e in every}:
            log.warning(
                "Verdicts on %s go unused: the experiment has no such benchmark.", ", ".join(sorted(unknown))
            )
        development = [e for e in every if e.scope in OPEN_SCOPES]
        held_out = [e for e in every if e.scope not in OPEN_SCOPES]
        expanded = _replayable(expanded, traces.probe_settings(manifest))
        return cls(store, manifest, expanded, gates, judges, development, held_out)

    @cached_property
    def hashes(self) -> dict[str, str]:
        """By the name that a message uses for each part. Held-out traces may still be added after a seal."""
        keys = [shard.key for shard in self.traces.of(PROBLEMS.name)]
        problems = self.store.read(PROBLEMS, keys).sort_by(
            [("benchmark", "ascending"), ("problem_id", "ascending")]
        )
        limits = {(e.place.benchmark, e.budget, e.answer_shape) for e in self.development}
        return {
            "rules": rules_digest(self.rules),
            "gates": digest(self.gates),
            "splits": digest(problems.select(["benchmark", "problem_id", "split"]).to_pydict()),
            "problems and references": digest(problems.select(["problem", "reference"]).to_pydict()),
            "train and dev traces": digest([(e.place, e.problems, e.batches) for e in self.development]),
            "budgets and answer shapes": digest(sorted(limits)),
            **self.judges.hashes,
        }


def _replayable(rules: list[Rule], probed_with: dict[str, Any]) -> list[Rule]:
    """Without the rules that probe between the recorded positions: replay would credit them with others'."""
    spacing = probed_with.get("dense", {}).get("every", 1)
    too_fine = {
        signal.schedule_name
        for signal in _signals(rules)
        if {"dense", "wording"} & set(signal.schedule.banks)
        and signal.schedule.every > 1
        and (signal.schedule.every % spacing or signal.schedule.start % spacing)
    }
    if not too_fine:
        return rules
    reason = (
        f"rules on the schedule {', '.join(sorted(map(str, too_fine)))}: "
        f"dense probes were recorded only every {spacing} tokens"
    )
    if not (kept := [rule for rule in rules if all(s.schedule_name not in too_fine for s in rule.signals)]):
        raise InputError(f"cannot replay {reason}")
    log.warning("No verdict for %s.", reason)
    return kept


def _signals(rules: list[Rule]) -> Iterable[Signal]:
    return {id(signal): signal for rule in rules for signal in rule.signals}.values()


def rules_digest(rules: list[Rule]) -> str:
    """Ids name schedules and plug-ins; what those names stand for counts too."""
    meanings = {(s.name, s.schedule_name, s.family.version, s.schedule) for s in _signals(rules)}
    return digest(replay.VERSION, [rule.id for rule in rules], sorted(map(digest, meanings)))
