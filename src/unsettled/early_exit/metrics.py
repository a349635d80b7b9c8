"""Replay on Ray: one task, and one shard of `rule_metrics`, per environment and block of rules."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from itertools import groupby

import numpy as np
import pyarrow as pa

from unsettled.cluster import Cluster
from unsettled.early_exit import grades, recorded, replay
from unsettled.early_exit.protocol import Protocol, rules_digest
from unsettled.early_exit.rules import decisions
from unsettled.early_exit.rules.rule import Rule
from unsettled.early_exit.tables import COVERAGE, GRADES, RULE_METRICS
from unsettled.early_exit.traces import Environment
from unsettled.progress import progress
from unsettled.store.identity import digest
from unsettled.store.manifest import Shard
from unsettled.store.store import Store

RULES_PER_TASK = 8192


@dataclass(frozen=True, eq=False)
class Block:
    """Rules that read the same banks."""

    digest: str
    rule_ids: pa.Array
    groups: list[decisions.Group]
    banks: frozenset[str]
    columns: frozenset[str]


def measure(
    cluster: Cluster, protocol: Protocol, rules: Sequence[Rule], environments: Sequence[Environment]
) -> list[Shard]:
    """Grade and replay whatever is not stored yet. A rule is left out where a bank it reads is lacking."""
    store = cluster.store
    grade_keys = grades.grade(cluster, protocol.judges, environments)
    shards = [Shard(GRADES.name, key) for key in grade_keys.values()]
    tasks = []
    for block in blocks(rules):
        for environment in environments:
            if block.banks <= environment.banks:
                grades_key = grade_keys[environment.place.benchmark, environment.place.split]
                key = digest(block.digest, grades_key, replace(environment, scope="", problems=0))
                shards.append(Shard(RULE_METRICS.name, key))
                tasks.append((store, key, environment, grades_key, block))
    lacking = store.lacking(RULE_METRICS, [task[1] for task in tasks])
    if tasks := [task for task in tasks if task[1] in lacking]:
        tasks.sort(key=lambda task: -task[2].trajectories * len(task[4].groups))  # no long task comes last
        share = cache(cluster.share)
        calls = [(*task[:-1], share(task[-1])) for task in tasks]
        with progress("Replaying rules", len(calls)) as advance:
            for _ in cluster.map(_measure, calls):
                advance(1)
    coverage = _coverage(environments, protocol.gates.select_on)
    return [*shards, store.write(COVERAGE, digest(coverage.to_pylist()), coverage)]


def blocks(rules: Sequence[Rule]) -> Iterator[Block]:
    by_banks: dict[frozenset[str], list[Rule]] = {}
    for _, alike in groupby(rules, lambda rule: (id(rule.signal), rule.ending)):
        run = list(alike)
        by_banks.setdefault(run[0].banks, []).extend(run)
    for banks, alike_rules in by_banks.items():
        for start in range(0, len(alike_rules), RULES_PER_TASK):
            some = alike_rules[start : start + RULES_PER_TASK]
            groups = decisions.group(some)
            columns = frozenset(c for group in groups for s in group.first.signals for c in s.family.columns)
            yield Block(rules_digest(some), pa.array([rule.id for rule in some]), groups, banks, columns)


def _measure(store: Store, key: str, environment: Environment, grades_key: str, block: Block) -> None:
    sums = np.zeros((len(replay.MEASURES), len(block.rule_ids)), np.int64)
    baseline = np.zeros(3, np.int64)
    for some in recorded.load(store, environment, grades_key, block.banks, block.columns):
        sums += replay.totals(block.groups, some)
        baseline += len(some.tokens), some.correct.sum(), some.tokens.sum()
    shared = asdict(environment.place)
    shared |= zip(("n", "baseline_correct", "baseline_tokens"), baseline.tolist(), strict=True)
    columns = {name: pa.repeat(value, len(block.rule_ids)) for name, value in shared.items()}
    columns |= zip(replay.MEASURES, sums, strict=True)
    store.write(RULE_METRICS, key, RULE_METRICS.from_columns(rule_id=block.rule_ids, **columns))


def _coverage(environments: Sequence[Environment], select_on: str) -> pa.Table:
    return COVERAGE.from_rows(
        asdict(e.place)
        | {"scope": scope, "problems": e.problems, "trajectories": e.trajectories, "banks": sorted(e.banks)}
        for e in environments
        for scope in dict.fromkeys([e.scope, select_on] if e.scope in select_on.split("+") else [e.scope])
    )
