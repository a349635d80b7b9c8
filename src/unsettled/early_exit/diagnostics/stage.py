"""`diagnose`: replay a few rules again, in this process, and keep what the sweep sums away."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from unsettled.early_exit import seal, sweep
from unsettled.early_exit.diagnostics import figures, stops, subjects
from unsettled.early_exit.diagnostics.reader import Reader, readable
from unsettled.early_exit.diagnostics.tables import (
    BASELINES,
    CATALOG,
    CHANCES,
    DIAGNOSED_RULES,
    RULE_INTERVALS,
    RULE_STOPS,
    RULE_VARIANTS,
)
from unsettled.early_exit.protocol import Protocol, rules_digest
from unsettled.early_exit.rules.rule import Rule, Signal
from unsettled.early_exit.traces import Environment, Place
from unsettled.errors import InputError
from unsettled.store.identity import digest
from unsettled.store.manifest import Manifest, Shard

STAGE = "diagnose"
VERSION = 2  # raise it when the stage would store anything else
BUDGET_SHARES = (1, 0.75, 0.5, 0.25)


def diagnose(protocol: Protocol) -> Manifest:
    """Bring the diagnostics up to date with the sweep and, if there is one, with its confirmation."""
    store, requires = protocol.store, _sources(protocol)
    settings = protocol.hashes | {"diagnostics": str(VERSION)}
    stored = store.manifest(STAGE)
    if stored and (stored.requires, stored.settings) == (requires, settings) and _whole(protocol, stored):
        return stored

    sealed = seal.holding(protocol) if seal.STAGE in requires else None
    chosen = subjects.choose(protocol, sealed.selected if sealed else {})
    rules = subjects.distinct(subject.rule for subject in chosen)
    headline = subjects.distinct(subject.rule for subject in chosen if subject.headline)
    work = [(environment, rules) for environment in protocol.development]
    if sealed and seal.CONFIRM_STAGE in requires:
        if protocol.gates.confirm == "selected":
            rules = subjects.distinct(s.rule for s in chosen if s.role in ("selected", "control"))
        seal.log_replay(protocol, sealed, STAGE, len(rules))
        work += [(environment, rules) for environment in protocol.held_out]

    reader, shards = Reader(protocol), []
    keys: dict[Place, str] = {}
    for environment, allowed in work:
        if environment.batches:
            shards += _replay(protocol, reader, environment, allowed)
            keys[environment.place] = shards[-1].key

    intervals, variants = [], []
    for name, scope in _complete_scopes(protocol, [environment for environment, _ in work]).items():
        replayed = headline if scope[0] in protocol.development else [r for r in headline if r in rules]
        intervals += [row | {"scope": name} for row in figures.with_intervals(store, keys, scope, replayed)]
        if name in ("dev", protocol.gates.select_on):
            plans = [("boundary", subjects.at_boundaries(protocol.rules), 1.0)]
            plans += [("budget", headline, share) for share in BUDGET_SHARES]
            for variant, some, share in plans:
                rows = figures.replayed(reader, scope, some, share)
                variants += [row | {"scope": name, "variant": variant} for row in rows]
    summaries = (
        (DIAGNOSED_RULES, [s.row() for s in chosen]),
        (RULE_INTERVALS, intervals),
        (RULE_VARIANTS, variants),
    )
    shards += [store.write(table, digest(rows), table.from_rows(rows)) for table, rows in summaries]
    store.publish(manifest := Manifest(STAGE, tuple(shards), settings, requires))
    return manifest


def _sources(protocol: Protocol) -> dict[str, str]:
    """The identities of those of sweep, seal and confirm that stand under this protocol."""
    store = protocol.store
    if (swept := store.manifest(sweep.STAGE)) is None or not store.is_current(swept):
        raise InputError("there is no sweep of the stored traces to diagnose. Run `unsettled sweep` first.")
    if changed := seal.changes(swept.settings, protocol.hashes):
        raise InputError(
            f"changed since the last sweep: {changed}. Give the sweep's settings, or sweep again."
        )
    stages = filter(None, [swept, store.manifest(seal.STAGE), store.manifest(seal.CONFIRM_STAGE)])
    return {m.stage: m.identity for m in stages if store.is_current(m) and m.settings == protocol.hashes}


def _whole(protocol: Protocol, manifest: Manifest) -> bool:
    return all(protocol.store.has(t, shard.key) for t in CATALOG.tables for shard in manifest.of(t.name))


def _replay(
    protocol: Protocol, reader: Reader, environment: Environment, rules: Sequence[Rule]
) -> list[Shard]:
    """The environment's shards, `rule_stops` last."""
    store, place = protocol.store, environment.place
    rules = readable(rules, [environment])
    counted = (
        _one_per_schedule(protocol.rules) if environment.scope in protocol.gates.select_on.split("+") else []
    )
    counted = readable(counted, [environment])
    origin = reader.grades_key(environment), replace(environment, scope="", problems=0)
    key = digest(VERSION, rules_digest(rules), rules_digest(counted), origin)
    tables = BASELINES, CHANCES, RULE_STOPS
    if not all(store.has(table, key) for table in tables):
        signals = [rule.signals[0] for rule in counted]
        parts = [
            (stops.baselines(place, some), stops.chances(some, signals), stops.stops(place, some, rules))
            for some in reader.load(environment, [*rules, *counted])
        ]
        for table, rows in zip(tables, zip(*parts, strict=True), strict=True):
            store.write(table, key, pa.concat_tables(rows))
    return [Shard(table.name, key) for table in tables]


def _one_per_schedule(rules: Sequence[Rule]) -> list[Rule]:
    single = (rule for rule in rules if isinstance(rule.signal, Signal) and not rule.signal.after)
    return list({(rule.signal.name, rule.signals[0].schedule_name): rule for rule in single}.values())


def _complete_scopes(protocol: Protocol, environments: Sequence[Environment]) -> dict[str, list[Environment]]:
    scopes, select_on = defaultdict(list), protocol.gates.select_on
    for environment in environments:
        scopes[environment.scope].append(environment)
    scopes[select_on] = [e for e in environments if e.scope in select_on.split("+")]
    return {name: scope for name, scope in scopes.items() if scope and not sweep.lacking(scope)}
