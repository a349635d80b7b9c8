"""The lock on held-out data: nothing is replayed there except under a seal that still holds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from unsettled.cluster import Cluster
from unsettled.early_exit import metrics, sweep, traces
from unsettled.early_exit.protocol import Protocol
from unsettled.early_exit.tables import CATALOG, HELD_OUT_REPLAYS, SEALS, SELECTIONS
from unsettled.early_exit.traces import Environment
from unsettled.errors import InputError
from unsettled.store import database
from unsettled.store.identity import digest
from unsettled.store.manifest import Manifest
from unsettled.store.store import Store

STAGE, CONFIRM_STAGE = "seal", "confirm"
SEAL_AGAIN = (
    "Restore what was sealed, or run `unsettled sweep` and then `unsettled seal` with the new settings. "
    "Earlier seals and held-out replays stay on record."
)


@dataclass(frozen=True)
class Seal:
    name: str
    hashes: dict[str, str]
    selected: dict[str, str]  # gate -> rule_id


def latest(store: Store) -> Seal | None:
    rows = store.read_log(SEALS).to_pylist()
    return Seal(rows[-1]["seal"], dict(rows[-1]["hashes"]), dict(rows[-1]["selected"])) if rows else None


def changes(before: Mapping[str, str], now: Mapping[str, str]) -> str:
    return ", ".join(name for name in now if before.get(name) != now[name])


def seal(protocol: Protocol) -> Seal:
    """Freeze the protocol and the selection. Sealing the same again adds nothing."""
    store = protocol.store
    swept = store.manifest(sweep.STAGE)
    if swept is None:
        raise InputError("there is nothing to seal yet. Run `unsettled sweep` first.")
    if changed := changes(swept.settings, protocol.hashes):
        raise InputError(
            f"changed since the last sweep: {changed}. Give `seal` the sweep's settings, or sweep again."
        )
    if not store.is_current(swept):
        raise InputError("traces were added since the last sweep. Run `unsettled sweep` again.")
    require_complete(protocol, protocol.gates.select_on)
    selected = _select(store)
    made = Seal(digest(protocol.hashes, selected)[:12], protocol.hashes, selected)
    if made != latest(store):
        row = {"seal": made.name, "sealed_at": _now(), "hashes": made.hashes, "selected": selected}
        store.append(SEALS, SEALS.from_rows([row]))
    _publish(store, made, swept)
    return made


def holding(protocol: Protocol) -> Seal:
    """The latest seal, if nothing under it has changed."""
    if (sealed := latest(protocol.store)) is None:
        raise InputError(
            "held-out data is locked until there is a seal. Run `unsettled sweep`, then `unsettled seal`."
        )
    if changed := changes(sealed.hashes, protocol.hashes):
        raise InputError(f"changed since seal {sealed.name}: {changed}. {SEAL_AGAIN}")
    return sealed


def confirm(cluster: Cluster, protocol: Protocol) -> None:
    store = cluster.store
    sealed = holding(protocol)
    if not any(environment.trajectories for environment in protocol.held_out):
        raise InputError("this experiment has no held-out trajectories. Import or collect its test split.")
    if any(environment.scope == "test" for environment in protocol.held_out):
        require_complete(protocol, "test")
    swept = sweep.sweep(cluster, protocol)  # stored already, unless another sweep has been published since
    if _select(store) != sealed.selected:
        raise InputError(f"changed since seal {sealed.name}: the selection. {SEAL_AGAIN}")
    requires = {STAGE: _publish(store, sealed, swept).identity, traces.STAGE: protocol.traces.identity}

    rules = protocol.rules
    if protocol.gates.confirm == "selected":
        rules = [
            r for r in rules if r.id in sealed.selected.values() or r.signal.name in protocol.gates.controls
        ]
    earlier = store.manifest(CONFIRM_STAGE)
    if earlier is None or earlier.requires != requires:
        log_replay(protocol, sealed, "confirm", len(rules))
    shards = metrics.measure(cluster, protocol, rules, protocol.held_out)
    present = {environment.scope for environment in protocol.held_out if environment.trajectories}
    missing = sweep.lacking(
        [environment for environment in protocol.held_out if environment.scope in present]
    )
    store.publish(Manifest(CONFIRM_STAGE, tuple(shards), protocol.hashes, requires, missing))


def log_replay(
    protocol: Protocol, sealed: Seal, purpose: str, rules: int, only: Sequence[Environment] = ()
) -> None:
    """Called before the replay, so that one that is interrupted is on record too."""
    read = only or protocol.held_out
    row = {
        "seal": sealed.name,
        "replayed_at": _now(),
        "purpose": purpose,
        "scopes": sorted({environment.scope for environment in read if environment.trajectories}),
        "rules": rules,
        "trajectories": sum(environment.trajectories for environment in read),
    }
    protocol.store.append(HELD_OUT_REPLAYS, HELD_OUT_REPLAYS.from_rows([row]))


def require_complete(protocol: Protocol, scope: str) -> None:
    wanted = [e for e in protocol.development + protocol.held_out if e.scope in scope.split("+")]
    if not wanted:
        raise InputError(f"no verdict on {scope}: the experiment has no problems in that split")
    if missing := sweep.lacking(wanted):
        more = f", and {len(missing) - 3} more" if len(missing) > 3 else ""
        raise InputError(
            f"no verdict on {scope}: {'; '.join(missing[:3])}{more}. Import or collect what is missing."
        )


def _select(store: Store) -> dict[str, str]:
    with database.connect(store, CATALOG) as views:
        return dict(views.execute("FROM candidates ORDER BY gate").fetchall())


def _publish(store: Store, sealed: Seal, swept: Manifest) -> Manifest:
    rows = SELECTIONS.from_columns(gate=list(sealed.selected), rule_id=list(sealed.selected.values()))
    shards = (store.write(SELECTIONS, sealed.name, rows),)
    manifest = Manifest(STAGE, shards, sealed.hashes, {sweep.STAGE: swept.identity})
    store.publish(manifest)
    return manifest


def _now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)
