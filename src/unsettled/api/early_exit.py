"""The early-exit study, from stored traces to a confirmed verdict."""

import pyarrow as pa

from unsettled.api.workspace import open_store, views, working
from unsettled.config import Config
from unsettled.early_exit import findings
from unsettled.early_exit import seal as sealing
from unsettled.early_exit import sweep as sweeping
from unsettled.early_exit.protocol import Protocol


def protocol(config: Config) -> Protocol:
    return Protocol.of(open_store(config), config.rules, config.gates, config.grading)


def sweep(config: Config) -> pa.Table:
    """Grade, and replay every rule on train and dev. Returns those rows of `gate_outcomes`."""
    planned = protocol(config)
    with working(config) as cluster:
        sweeping.sweep(cluster, planned)
    sealing.require_complete(planned, config.gates.select_on)
    with views(config) as connection:
        return findings.outcomes(connection, held_out=False)


def seal(config: Config) -> pa.Table:
    """Freeze the protocol and the selection. Returns each gate with its rule, null if none passes."""
    with working(config):
        sealed = sealing.seal(protocol(config))
    gates = list(config.gates.limits)
    selected = pa.array([sealed.selected.get(gate) for gate in gates], pa.string())
    return pa.table({"seal": [sealed.name] * len(gates), "gate": gates, "rule_id": selected})


def confirm(config: Config) -> pa.Table:
    """Replay on held-out data, under a seal that still holds. Returns those rows of `gate_outcomes`."""
    with working(config) as cluster:
        sealing.confirm(cluster, protocol(config))
    with views(config) as connection:
        return findings.outcomes(connection, held_out=True)
