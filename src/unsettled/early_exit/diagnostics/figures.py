"""Macro averages of a scope: with intervals for headline rules, and for rules replayed under other terms."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsettled.early_exit import replay
from unsettled.early_exit.diagnostics.intervals import Ratios, macro_interval
from unsettled.early_exit.diagnostics.reader import Reader, readable
from unsettled.early_exit.diagnostics.tables import FIGURES, RULE_INTERVALS, RULE_STOPS
from unsettled.early_exit.rules import decisions
from unsettled.early_exit.rules.probes import Reals
from unsettled.early_exit.rules.rule import Rule
from unsettled.early_exit.traces import Environment, Place
from unsettled.store.store import Store

Row = dict[str, Any]
_SUMMED = ("baseline_correct", "baseline_tokens", "correct", "main_tokens", "probe_tokens")


def with_intervals(
    store: Store, stops_keys: dict[Place, str], scope: Sequence[Environment], rules: Sequence[Rule]
) -> Iterator[Row]:
    ids = [rule.id for rule in readable(rules, scope)]
    if not ids:
        return
    drops, savings = [], []
    for benchmark in sorted({e.place.benchmark for e in scope}):
        environments = _joined(e for e in scope if e.place.benchmark == benchmark)
        keys = [[stops_keys[e.place] for e in splits] for splits in environments]
        sums = _by_problem(store, keys, ids)
        drop, net, gross = _amounts(sums)
        drops.append(Ratios(drop, sums["n"][..., 0]))
        savings.append(Ratios(np.concatenate([net, gross], axis=2), sums["baseline_tokens"][..., 0]))
    # Pooled, the scope is one environment in which a problem's trajectories are added up.
    pooled = Ratios(
        *(np.concatenate([a.sum(axis=0) for a in parts])[None] for parts in zip(*drops, strict=True))
    )
    saved = np.split(macro_interval(savings, 0, 1), 2, axis=1)
    found = np.array([macro_interval(drops, -100, 100), *saved, macro_interval([pooled], -100, 100)])
    names = RULE_INTERVALS.schema.names[3:]
    problems = pooled.sizes.size
    for rule_id, values in zip(ids, found.reshape(len(names), -1).T.round(11).tolist(), strict=True):
        yield {"rule_id": rule_id, "problems": problems} | dict(zip(names, values, strict=True))


def replayed(
    reader: Reader, scope: Sequence[Environment], rules: Sequence[Rule], budget_share: float
) -> Iterator[Row]:
    if not (rules := readable(rules, scope)):
        return
    groups, figures = decisions.group(rules), []
    for splits in _joined(scope):
        sums: dict[str, Any] = defaultdict(int)
        for environment in splits:
            budget = int(environment.budget * budget_share)
            for recorded in reader.load(replace(environment, budget=budget), rules):
                for name, total in zip(replay.MEASURES, replay.totals(groups, recorded), strict=True):
                    sums[name] += total
                sums["n"] += len(recorded.tokens)
                sums["baseline_correct"] += recorded.correct.sum()
                sums["baseline_tokens"] += recorded.tokens.sum()
        drop, net, gross = _amounts(sums)
        tokens, accuracy = max(sums["baseline_tokens"], 1), sums["baseline_correct"] / sums["n"]
        figures.append(
            [drop / sums["n"], net / tokens, gross / tokens, net > 0, np.full(len(rules), accuracy)]
        )
    for rule, values in zip(rules, np.mean(figures, axis=0).T.round(11).tolist(), strict=True):
        named = dict(zip((*FIGURES, "positive_share", "baseline_accuracy"), values, strict=True))
        yield {"rule_id": rule.id, "budget_share": budget_share} | named


def _amounts(sums: dict[str, Reals]) -> tuple[Reals, Reals, Reals]:
    """The numerators of FIGURES."""
    skipped = sums["baseline_tokens"] - sums["main_tokens"]
    return 100 * (sums["baseline_correct"] - sums["correct"]), skipped - sums["probe_tokens"], skipped


def _joined(scope: Iterable[Environment]) -> list[list[Environment]]:
    """In the scope train+dev, an environment has two splits."""
    splits = defaultdict(list)
    for e in scope:
        splits[e.place.model, e.place.benchmark, e.place.seed].append(e)
    return list(splits.values())


def _by_problem(store: Store, keys: Sequence[Sequence[str]], ids: Sequence[str]) -> dict[str, Reals]:
    """Columns of `rule_stops` as [environments, problems, rules], with zeros where one lacks a problem."""
    found = []
    for shards in keys:
        rows = store.read(RULE_STOPS, shards, ["rule_id", "problem_id", *_SUMMED])
        rule = pc.index_in(rows["rule_id"], pa.array(ids))
        found.append(rows.set_column(0, "rule", rule).filter(rule.is_valid()))
    problems = np.unique(np.concatenate([rows["problem_id"].unique() for rows in found]))
    sums = {name: np.zeros((len(keys), len(problems), len(ids))) for name in ("n", *_SUMMED)}
    for environment, rows in enumerate(found):
        cells = environment, np.searchsorted(problems, rows["problem_id"]), np.array(rows["rule"])
        for name, values in sums.items():
            values[cells] = 1 if name == "n" else rows[name]
    return sums
