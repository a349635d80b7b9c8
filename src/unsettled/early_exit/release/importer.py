"""Import the release. Its shards become visible together, after every file has been read and checked."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path

import pyarrow as pa

from unsettled.early_exit import traces
from unsettled.early_exit.collection.settings import Benchmark, ProbeSettings
from unsettled.early_exit.release import formats
from unsettled.early_exit.release.bundle import open_bundle
from unsettled.early_exit.release.layout import SPLITS, WANTED, Release
from unsettled.early_exit.release.runs import Problems, Run
from unsettled.early_exit.settings import Split
from unsettled.early_exit.tables import ENVIRONMENTS, PROBLEMS
from unsettled.early_exit.traces import Batch, Place
from unsettled.errors import InputError
from unsettled.progress import progress
from unsettled.store.identity import digest
from unsettled.store.manifest import Manifest
from unsettled.store.store import Store

log = logging.getLogger(__name__)

SOURCE = "release"


@dataclass(frozen=True)
class Design:
    """What the experiment expects to find, so that a run that is wholly missing is noticed."""

    unseen: Mapping[str, bool]  # by model id
    benchmarks: Mapping[str, Benchmark]
    seeds: Mapping[Split, Sequence[int]]
    probes: ProbeSettings  # the paper's


def import_release(store: Store, path: Path, design: Design) -> None:
    earlier = _earlier_batches(store)
    log.info("Reading %s", path)
    with open_bundle(path, WANTED) as readers:
        release = Release(path, readers)
        problems = _problems(release, design)
        runs = _runs(release, problems)
        design = replace(design, unseen=dict(design.unseen) | _roles(runs))
        environments = _environments(design, runs, problems)
        batches: list[Batch] = []
        with progress("Importing runs", len(runs)) as advance:
            while runs:  # a run is dropped once stored, and its DEER records with it
                run = runs.pop(0)
                splits = [s for s in run.settings.split_labels if s in _splits(design, run.settings.model)]
                batches += run.store(store, splits, problems[run.settings.dataset])
                advance(1)

    listed = PROBLEMS.from_rows(
        {"benchmark": name, "problem_id": i, "split": split, "problem": p.problem, "reference": str(p.answer)}
        for name, by_id in problems.items()
        for i, (split, p) in by_id.items()
    )
    shards = [
        store.write(table, digest(rows.to_pylist()), rows)
        for table, rows in ((ENVIRONMENTS, environments), (PROBLEMS, listed))
    ]
    for batch in batches:  # banks that were collected for these trajectories since an earlier import stay
        shards += replace(batch, banks=earlier.get(batch.key, {}) | batch.banks).shards()
    found = {batch.place for batch in batches}
    present = {place.model for place in found}
    lacking = [
        f"no trajectories of {place}"
        for place in map(Place.of, environments.to_pylist())
        if place not in found and (place.model in present or not design.unseen[place.model])
    ]
    probes = asdict(design.probes)
    released = {name: probes[name] for name in ("answer", "dense", "events", "wording", "deer")}
    before = store.manifest(traces.STAGE)
    settings = {"probes": probes} | (before.settings if before else {}) | {"released_probes": released}
    store.publish(Manifest(traces.STAGE, tuple(shards), settings, missing=tuple(lacking)))


def _earlier_batches(store: Store) -> dict[str, dict[str, str]]:
    if (manifest := store.manifest(traces.STAGE)) is None:
        return {}
    if "released_probes" not in manifest.settings:  # no shard is read, since this may be a rerun to mend one
        raise InputError(
            f"experiment {store.experiment} already holds traces of its own. To keep both, "
            "import the release under another name: add experiment.name=NAME."
        )
    return {batch.key: batch.banks for batch in traces.batches(manifest)}


def _problems(release: Release, design: Design) -> dict[str, Problems]:
    splits: dict[str, dict[int, str]] = defaultdict(dict)
    for assigned in release.load(SPLITS, formats.SplitManifest).assignments:
        splits[assigned.benchmark][assigned.dataset_index] = assigned.split
    if unknown := design.benchmarks.keys() - splits.keys():
        raise release.fault(
            SPLITS, f"has no benchmark {min(unknown)}. Import the release with experiment=paper"
        )
    problems: dict[str, Problems] = {}
    for benchmark in sorted(design.benchmarks):
        name = f"TokenDeprivation/data/{benchmark}/test.jsonl"
        listed = list(release.load_lines(name, formats.Problem))
        if sorted(splits[benchmark]) != list(range(len(listed))):
            raise release.fault(
                name, f"has {len(listed)} problems; {SPLITS} assigns {len(splits[benchmark])}"
            )
        problems[benchmark] = {i: (splits[benchmark][i], problem) for i, problem in enumerate(listed)}
    return problems


def _runs(release: Release, problems: Mapping[str, Problems]) -> list[Run]:
    runs: list[Run] = []
    holders: dict[Place, str] = {}
    for folder in release.runs:
        settings = release.load(f"{folder}/main/run_manifest.json", formats.RunManifest).run_settings
        if settings.dataset not in problems or settings.phase not in ("development", "confirmation"):
            log.info("Leaving out %s: it is not part of this experiment", Path(folder).name)
            continue
        runs.append(Run(release, folder, settings))
        for split in settings.split_labels:
            if (other := holders.setdefault(Place(*runs[-1].environment, split), folder)) != folder:
                raise release.fault(folder, f"holds the same run as {other}")
    if not runs:
        raise release.fault("FalseConsensus/results/governor_v2", "holds no run")
    return runs


def _roles(runs: Sequence[Run]) -> dict[str, bool]:
    unseen = {run.settings.model for run in runs if run.settings.model_role != "development"}
    return {run.settings.model: run.settings.model in unseen for run in runs}


def _splits(design: Design, model: str) -> tuple[Split, ...]:
    return ("test",) if design.unseen[model] else ("train", "dev", "test")


def _environments(design: Design, runs: Sequence[Run], problems: Mapping[str, Problems]) -> pa.Table:
    budgets = {
        Place(*r.environment, split): r.settings.budget for r in runs for split in r.settings.split_labels
    }
    rows = []
    for model, (name, benchmark) in product(sorted(design.unseen), sorted(design.benchmarks.items())):
        for split in _splits(design, model):
            found = {place.seed for place in budgets if (place.model, place.split) == (model, split)}
            for seed in sorted(found | set(design.seeds.get(split, ()))):
                place = Place(model, name, seed, split)
                plan = {
                    "scope": model if design.unseen[model] else split,
                    "problems": sum(its_split == split for its_split, _ in problems[name].values()),
                    "budget": min(benchmark.budget, budgets.get(place, benchmark.budget)),
                }
                rows.append(asdict(place) | plan | {"answer_shape": benchmark.answer_shape, "source": SOURCE})
    return ENVIRONMENTS.from_rows(rows)
