"""Full runs of live requests, stored as the trajectories and probes that `sweep` replays.

Servers only ever add shards, under names that say whose they are. `gather` lists those names and publishes
them, so restarts and several servers lose nothing, and a sweep reads a snapshot that traffic does not move.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from secrets import token_hex
from typing import Any

from unsettled.early_exit import traces
from unsettled.early_exit.collection.banks import Fields
from unsettled.early_exit.collection.recorded import SOURCE
from unsettled.early_exit.collection.settings import SplitSettings
from unsettled.early_exit.collection.splits import canonical
from unsettled.early_exit.live.policy import Policy
from unsettled.early_exit.tables import ENVIRONMENTS, PROBES, PROBLEMS, TRAJECTORIES
from unsettled.early_exit.traces import Batch, Place
from unsettled.errors import InputError
from unsettled.store.identity import derive_seed, digest
from unsettled.store.manifest import Manifest, Shard
from unsettled.store.store import Store

BENCHMARK = "traffic"


@dataclass(frozen=True)
class Run:
    """A request that ran to its end, with every probe of the recorded banks."""

    trajectory: Fields
    problem: str | None  # the conversation, if text is kept
    probes: list[Fields]


def place(model: str, split: str) -> Place:
    return Place(model, BENCHMARK, 0, split)


def split_of(conversation: str, settings: SplitSettings) -> str:
    """Drawn from the text, so that the copies of a prompt share a split."""
    draw = derive_seed(settings.seed, canonical(conversation)) / 2**31
    shares = [(split, share) for split, share in sorted(settings.shares.items()) if share]
    return next((split for split, share in shares if (draw := draw - share) < 0), shares[-1][0])


def claim(store: Store, policy: Policy, splits: SplitSettings) -> str:
    """Set the experiment aside for traffic that is recorded this way. Returns the prefix of its keys."""
    model, probes = policy.model, asdict(policy.file.probes)
    recipe = {
        "model": model.id,
        "banks": sorted(policy.recorded),
        "budget": model.context_tokens,
        "answer_shape": policy.file.answer_shape,
        "probe settings": digest(
            [(b.name, b.identity) for b in policy.banks(whole=True)], model.close_thinking
        ),
        "splits": digest(splits),
    }
    manifest = store.manifest(traces.STAGE)
    if manifest is None:
        store.publish(Manifest(traces.STAGE, (), {BENCHMARK: recipe, "probes": probes}))
    elif (theirs := manifest.settings.get(BENCHMARK)) != recipe:
        differing = [name for name in recipe if theirs and theirs.get(name) != recipe[name]]
        held = f"traffic that differs in its {differing[0]}" if differing else "other traces"
        raise InputError(
            f"experiment {store.experiment} holds {held}. Record this under another: serve.experiment=NAME."
        )
    return _prefix(store, recipe)


def write(store: Store, prefix: str, runs: Sequence[Run], banks: frozenset[str]) -> None:
    """Runs of one split. Their trajectories go last, because those are what `gather` looks for."""
    key = f"{prefix}{runs[0].trajectory['split']}-{len(runs)}-{token_hex(12)}"
    by_bank = defaultdict(list)
    for probe in (probe for run in runs for probe in run.probes):
        by_bank[probe["bank"]].append(probe)
    for bank in banks:
        store.write(PROBES, f"{key}-{bank}", PROBES.from_rows(by_bank[bank]))
    store.write(PROBLEMS, key, PROBLEMS.from_rows(run.trajectory | {"problem": run.problem} for run in runs))
    store.write(TRAJECTORIES, key, TRAJECTORIES.from_rows(run.trajectory for run in runs))


def gather(store: Store) -> None:
    """Publish all that is recorded. It looks again afterwards, in case it overwrote a later snapshot."""
    while True:
        manifest = store.manifest(traces.STAGE)
        if manifest is None or BENCHMARK not in manifest.settings:
            raise InputError(
                f"experiment {store.experiment} under {store.files.root} holds no served traffic. "
                "Record some with `unsettled serve RULE_FILE serve.shadow=true`, or name another experiment."
            )
        recipe, listed = manifest.settings[BENCHMARK], traces.batches(manifest)
        prefix, known = _prefix(store, recipe), {batch.key for batch in listed}
        keys = [key for key in store.keys(TRAJECTORIES) if key.startswith(prefix) and key not in known]
        if not (new := [_batch(key, prefix, recipe) for key in keys]):
            return
        shards = [shard for shard in manifest.shards if shard.table != ENVIRONMENTS.name]
        shards += [shard for batch in new for shard in (*batch.shards(), Shard(PROBLEMS.name, batch.key))]
        plan = _environments([*listed, *new], recipe)
        shards.append(store.write(ENVIRONMENTS, digest(plan), ENVIRONMENTS.from_rows(plan)))
        store.publish(Manifest(traces.STAGE, tuple(shards), manifest.settings))


def _prefix(store: Store, recipe: dict[str, Any]) -> str:
    return f"{BENCHMARK}-{digest(store.experiment, recipe)}-"


def _batch(key: str, prefix: str, recipe: dict[str, Any]) -> Batch:
    split, count, _ = key.removeprefix(prefix).split("-")
    return Batch(place(recipe["model"], split), key, int(count), {b: f"{key}-{b}" for b in recipe["banks"]})


def _environments(batches: Sequence[Batch], recipe: dict[str, Any]) -> list[Fields]:
    counts: Counter[Place] = Counter()
    for batch in batches:
        counts[batch.place] += batch.trajectories
    shared = {"budget": recipe["budget"], "answer_shape": recipe["answer_shape"], "source": SOURCE}
    return [
        asdict(where) | shared | {"scope": where.split, "problems": n} for where, n in sorted(counts.items())
    ]
