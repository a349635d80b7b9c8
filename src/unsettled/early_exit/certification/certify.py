"""Learn, then test: order the rules on train, and test them in that order on problems that played no part."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from unsettled.cluster import Cluster
from unsettled.early_exit import grades, metrics, recorded, replay, seal
from unsettled.early_exit.certification import betting
from unsettled.early_exit.certification.rule_file import Certificate, reads_shape
from unsettled.early_exit.certification.settings import CertifySettings, Weighting
from unsettled.early_exit.protocol import Protocol
from unsettled.early_exit.rules.probes import Ints, Reals
from unsettled.early_exit.rules.rule import Rule
from unsettled.early_exit.traces import Environment
from unsettled.errors import InputError
from unsettled.store.store import Store

log = logging.getLogger(__name__)

CELLS_AT_ONCE = 1 << 23  # rules times problems
CORRECT, MAIN, PROBE = map(replay.MEASURES.index, ("correct", "main_tokens", "probe_tokens"))


@dataclass(frozen=True)
class Finding:
    model: str
    outcome: Literal["certified", "not_certifiable", "too_little_evidence"]
    tested_on: str
    problems: int
    rule: Rule | None = None
    certificate: Certificate | None = None
    problems_needed: int | None = None  # tested ones, in all


@dataclass(frozen=True)
class Problems:
    """One model's trajectories on some splits."""

    store: Store
    environments: Sequence[Environment]
    grade_keys: dict[grades.Part, str]
    weighting: Weighting

    @property
    def count(self) -> int:
        return sum({(e.place.benchmark, e.place.split): e.problems for e in self.environments}.values())

    def replay(self, rules: Sequence[Rule]) -> tuple[betting.Sample, Reals, int]:
        """The rules' losses by problem, their net savings, and the number of right baseline answers."""
        benchmarks = sorted({environment.place.benchmark for environment in self.environments})
        parts = [self._benchmark(rules, benchmark) for benchmark in benchmarks]
        losses, spent, baseline, right = zip(*parts, strict=True)
        sizes = np.array([part.shape[1] for part in losses])
        weights = np.repeat(sizes.mean() / sizes if self.weighting == "macro" else np.ones(len(sizes)), sizes)
        tokens = np.maximum(baseline, 1)
        share = np.average(spent / tokens[:, None], 0, None if self.weighting == "macro" else tokens)
        return betting.Sample(np.concatenate(losses, axis=1), weights), 1 - share, sum(right)

    def _benchmark(self, rules: Sequence[Rule], benchmark: str) -> tuple[Reals, Ints, int, int]:
        row_of = {rule.id: row for row, rule in enumerate(rules)}
        column_of: dict[int, int] = {}
        size = replace(self, environments=self._of(benchmark)).count
        lost, seen = np.zeros((len(rules), size)), np.zeros(size)
        spent, baseline, right = np.zeros(len(rules), np.int64), 0, 0
        for number, block in enumerate(metrics.blocks(rules)):
            rows = np.array([row_of[rule_id] for rule_id in block.rule_ids.to_pylist()])
            for environment in self._of(benchmark):
                key = self.grade_keys[benchmark, environment.place.split]
                for some in recorded.load(self.store, environment, key, block.banks, block.columns):
                    ids = some.trajectories["problem_id"].to_pylist()
                    columns = np.array([column_of.setdefault(i, len(column_of)) for i in ids], np.int64)
                    measured = np.concatenate([m for _, m in replay.outcomes(block.groups, some)], axis=1)
                    lost[np.ix_(rows, columns)] += some.correct - measured[CORRECT]
                    spent[rows] += (measured[MAIN] + measured[PROBE]).sum(axis=1)
                    if number == 0:
                        seen[columns] += 1
                        baseline, right = baseline + int(some.tokens.sum()), right + int(some.correct.sum())
        return lost / seen, spent, baseline, right

    def _of(self, benchmark: str) -> list[Environment]:
        return [environment for environment in self.environments if environment.place.benchmark == benchmark]


def certify(cluster: Cluster, protocol: Protocol, settings: CertifySettings) -> list[Finding]:
    """One finding for each development model."""
    tested_on = _splits_to_test(protocol, settings)
    sealed = seal.holding(protocol) if "test" in tested_on else None
    for split in ("train", *tested_on.split("+")):
        seal.require_complete(protocol, split)
    keys = grades.grade(cluster, protocol.judges, protocol.development)
    if sealed:
        keys |= grades.grade(cluster, protocol.judges, protocol.held_out)
    findings = []
    for model in sorted({environment.place.model for environment in protocol.development}):
        own = [e for e in protocol.development + protocol.held_out if e.place.model == model]
        train, tested = (
            Problems(protocol.store, [e for e in own if e.scope in splits], keys, settings.weighting)
            for splits in (["train"], tested_on.split("+"))
        )
        servable = _servable(protocol.rules, [*train.environments, *tested.environments])
        ranked, stakes = _rank(servable, train, settings.max_drop_pp / 100)
        if sealed:
            seal.log_replay(protocol, sealed, "certify", len(ranked), [e for e in own if e.scope == "test"])
        finding = Finding(model, "not_certifiable", tested_on, tested.count)
        if tested.replay(servable[:1])[2] < protocol.gates.min_baseline_correct:
            finding = replace(finding, outcome="too_little_evidence")
        elif ranked:
            finding = _test(finding, ranked, stakes, train, tested, settings, len(servable))
        findings.append(finding)
    return findings


def _splits_to_test(protocol: Protocol, settings: CertifySettings) -> str:
    if settings.test_on != "auto":
        return settings.test_on
    sealed = seal.latest(protocol.store)
    test = [environment for environment in protocol.held_out if environment.scope == "test"]
    whole = test and all(environment.trajectories == environment.problems for environment in test)
    if sealed and (changed := seal.changes(sealed.hashes, protocol.hashes)):
        log.warning("Testing on dev alone. Changed since seal %s: %s.", sealed.name, changed)
        return "dev"
    return "dev+test" if whole and sealed else "dev"


def _servable(rules: Sequence[Rule], environments: Sequence[Environment]) -> list[Rule]:
    banks = set.intersection(*(environment.banks for environment in environments))
    one_shape = len({environment.answer_shape for environment in environments}) == 1
    if not (kept := [rule for rule in rules if rule.banks <= banks and (one_shape or not reads_shape(rule))]):
        raise InputError(
            "there is no rule to certify: none reads only banks that every split has. `collect` adds banks."
        )
    return kept


def _rank(rules: Sequence[Rule], train: Problems, limit: float) -> tuple[list[Rule], Reals]:
    at_once, parts = max(1, CELLS_AT_ONCE // train.count), []
    for start in range(0, len(rules), at_once):
        sample, saving, _ = train.replay(rules[start : start + at_once])
        parts.append([*betting.best_stakes(sample, limit), saving, sample.drop])
    stakes, growth, saving, drop = np.concatenate(parts, axis=1)
    order = betting.front(growth, np.where(drop < limit, saving, 0))
    return [rules[i] for i in order], stakes[order]


def _test(
    finding: Finding,
    ranked: list[Rule],
    stakes: Reals,
    train: Problems,
    tested: Problems,
    settings: CertifySettings,
    searched: int,
) -> Finding:
    limit, error_rate = settings.max_drop_pp / 100, 1 - settings.confidence
    sample, saving, _ = tested.replay(ranked)
    passed = betting.passing(sample.log_wealth(stakes[:, None], limit)[:, 0], error_rate) & (saving > 0)
    if not passed.any():
        # Train flatters the rules that it chose, so it has a say only if the tested problems give no figure.
        if (needed := betting.problems_needed(sample, limit, error_rate)) is None:
            both = replace(train, environments=[*train.environments, *tested.environments]).replay(ranked)[0]
            needed = betting.problems_needed(both, limit, error_rate)
        return replace(finding, problems_needed=needed and max(needed, round(1.1 * tested.count) + 1))
    best = int(np.where(passed, saving, 0).argmax())
    certificate = Certificate(
        settings.max_drop_pp,
        settings.confidence,
        settings.weighting,
        finding.tested_on,
        tested.count,
        searched,
        drop_pp=100 * float(sample.drop[best]),
        net_saving=float(saving[best]),
    )
    return replace(finding, outcome="certified", rule=ranked[best], certificate=certificate)
