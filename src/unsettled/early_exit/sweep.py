"""Replay every rule on train and dev."""

from collections.abc import Sequence
from dataclasses import asdict

import msgspec
import pyarrow as pa

from unsettled.cluster import Cluster
from unsettled.early_exit import metrics, traces
from unsettled.early_exit.protocol import Protocol
from unsettled.early_exit.rules.rule import Rule
from unsettled.early_exit.settings import GateSettings
from unsettled.early_exit.tables import GATES, RULES
from unsettled.store.identity import digest
from unsettled.store.manifest import Manifest, Shard

STAGE = "sweep"
# A plug-in may give one of these names to a knob of another kind. That shows in `definition` only.
_KNOB_COLUMNS = {
    "schedule": (str,),
    "validity": (str,),
    "window_size": (int,),
    "share": (int, float),
    "certainty": (bool,),
    "min_tokens": (int,),
    "threshold": (int, float),
}


def sweep(cluster: Cluster, protocol: Protocol) -> Manifest:
    store = cluster.store
    shards = metrics.measure(cluster, protocol, protocol.rules, protocol.development)
    if not store.has(RULES, protocol.hashes["rules"]):
        store.write(RULES, protocol.hashes["rules"], _rule_rows(protocol.rules))
    gates = _gate_rows(protocol.gates)
    shards += [
        Shard(RULES.name, protocol.hashes["rules"]),
        store.write(GATES, digest(gates.to_pylist()), gates),
    ]
    manifest = Manifest(
        STAGE,
        tuple(shards),
        protocol.hashes,
        {traces.STAGE: protocol.traces.identity},
        lacking(protocol.development),
    )
    store.publish(manifest)
    return manifest


def lacking(environments: Sequence[traces.Environment]) -> tuple[str, ...]:
    return tuple(
        f"{e.place} has {e.trajectories} of {e.problems} trajectories"
        for e in environments
        if e.trajectories != e.problems
    )


def _rule_rows(rules: Sequence[Rule]) -> pa.Table:
    def row(rule: Rule) -> dict[str, object]:
        # A floor of 0 is a setting of the consensus family's knob; other families have one only if given.
        knobs = {"min_tokens": 0} | rule.knobs if rule.signal.name == "consensus" else rule.knobs
        fitting = {name: v for name, v in knobs.items() if type(v) in _KNOB_COLUMNS.get(name, ())}
        return fitting | {
            "rule_id": rule.id,
            "family": rule.signal.name,
            "ending": rule.ending,
            "banks": sorted(rule.banks),
            "definition": msgspec.json.encode(rule.grid()).decode(),
        }

    return pa.concat_tables(
        RULES.from_rows(map(row, rules[i : i + 8192])) for i in range(0, len(rules), 8192)
    )


def _gate_rows(gates: GateSettings) -> pa.Table:
    shared = {name: getattr(gates, name) for name in ("min_baseline_correct", "select_on", "margin_pp")}
    return GATES.from_rows(
        {"gate": name, "rank": rank} | asdict(gate) | shared
        for rank, (name, gate) in enumerate(gates.limits.items())
    )
