"""`diagnose`: replay a few rules again, in this process, and keep what the sweep sums away."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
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
from unsettled.early_exit.rules.rule import Rule
from unsettled.early_exit.traces import Environment
from unsettled.errors import InputError
from unsettled.store.identity import digest
from unsettled.store.manifest import Manifest, Shard

STAGE = "diagnose"
VERSION = 2  # raise it when the stage would store anything else
BUDGET_SHARES = (1.0, 0.75, 0.5, 0.25)
PER_TRAJECTORY = (BASELINES, CHANCES, RULE_STOPS)


def diagnose(protocol: Protocol) -> Manifest:
    """Bring the diagnostics up to date with the sweep and, if there is one, with its confirmation."""
    store, requires = protocol.store, _sources(protocol)
    settings = protocol.hashes | {"diagnostics": str(VERSION)}
    stored = store.manifest(STAGE)
    if stored and (stored.requires, stored.settings) == (requires, settings) and _whole(protocol, stored):
        return stored

    sealed = seal.holding(protocol) if seal.STAGE in requires else None
    chosen = subjects.choose(protocol, sealed.selected if sealed else {})
    sides = [(protocol.development, chosen)]
    if sealed and seal.CONFIRM_STAGE in requires:
        allowed = [s for s in chosen if protocol.gates.confirm == "all" or s.role in ("selected", "control")]
        seal.log_replay(protocol, sealed, STAGE, len(subjects.rules_of(allowed)))
        sides.append((protocol.held_out, allowed))

    reader, scheduled, select_on = (
        Reader(protocol),
        subjects.one_per_schedule(protocol.rules),
        protocol.gates.select_on,
    )
    shards, intervals, variants = [], [], []
    for environments, some in sides:
        rules, headline = subjects.rules_of(some), subjects.rules_of(s for s in some if s.headline)
        keys = {
            e.place: _replay(reader, e, rules, scheduled if e.scope in select_on.split("+") else [])
            for e in environments
            if e.batches
        }
        shards += [Shard(table.name, key) for key in keys.values() for table in PER_TRAJECTORY]
        for name, scope in _complete_scopes(environments, select_on).items():
            intervals += [
                row | {"scope": name} for row in figures.with_intervals(store, keys, scope, headline)
            ]
            if name in ("dev", select_on):
                variants += [row | {"scope": name} for row in _variants(protocol, reader, scope, headline)]
    summaries = [subject.row() for subject in chosen], intervals, variants
    for table, rows in zip((DIAGNOSED_RULES, RULE_INTERVALS, RULE_VARIANTS), summaries, strict=True):
        shards.append(store.write(table, digest(rows), table.from_rows(rows)))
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
    reader: Reader, environment: Environment, rules: Sequence[Rule], scheduled: Sequence[Rule]
) -> str:
    """The key of the environment's shards of PER_TRAJECTORY, which are written if they are not there."""
    store, place = reader.store, environment.place
    rules, scheduled = readable(rules, [environment]), readable(scheduled, [environment])
    origin = reader.grades_key(environment), replace(environment, scope="", problems=0)
    key = digest(VERSION, rules_digest(rules), rules_digest(scheduled), origin)
    if not all(store.has(table, key) for table in PER_TRAJECTORY):
        signals = [rule.signals[0] for rule in scheduled]
        parts = [
            (stops.baselines(place, some), stops.chances(some, signals), stops.stops(place, some, rules))
            for some in reader.load(environment, [*rules, *scheduled])
        ]
        for table, rows in zip(PER_TRAJECTORY, zip(*parts, strict=True), strict=True):
            store.write(table, key, pa.concat_tables(rows))
    return key


def _variants(
    protocol: Protocol, reader: Reader, scope: Sequence[Environment], headline: Sequence[Rule]
) -> Iterator[figures.Row]:
    plans = [("boundary", subjects.at_boundaries(protocol.rules), 1.0)]
    for variant, rules, share in [*plans, *(("budget", headline, share) for share in BUDGET_SHARES)]:
        yield from (row | {"variant": variant} for row in figures.replayed(reader, scope, rules, share))


def _complete_scopes(environments: Sequence[Environment], select_on: str) -> dict[str, list[Environment]]:
    scopes = defaultdict(list)
    for environment in environments:
        scopes[environment.scope].append(environment)
    scopes[select_on] = [e for e in environments if e.scope in select_on.split("+")]
    return {name: scope for name, scope in scopes.items() if scope and not sweep.lacking(scope)}
