"""What an experiment's traces must hold, and which of it is already in the store."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from unsettled.early_exit.collection.banks import BANKS, Bank
from unsettled.early_exit.collection.problems import Problem, load_problems
from unsettled.early_exit.collection.settings import (
    SPLITS,
    Benchmark,
    CollectSettings,
    SamplingSettings,
    SplitSettings,
)
from unsettled.early_exit.collection.stage import Stage
from unsettled.early_exit.tables import PROBES, TRAJECTORIES
from unsettled.early_exit.traces import Batch, Place
from unsettled.engines.settings import EngineSettings, ModelProfile
from unsettled.errors import InputError
from unsettled.store.identity import digest
from unsettled.store.store import Store

log = logging.getLogger(__name__)

PROBED = "probed"  # starts the key of every bank made here, as opposed to an imported one
Loader = Callable[[str, Benchmark, SplitSettings, Sequence[Problem]], list[Problem]]


@dataclass(frozen=True)
class Setup:
    """The sections of the configuration that collection reads."""

    engine: EngineSettings
    models: Mapping[str, ModelProfile]
    benchmarks: Mapping[str, Benchmark]
    collect: CollectSettings

    def banks(self, model: ModelProfile) -> list[Bank]:
        return [
            kind(self.collect.probes, model) for name, kind in BANKS.items() if name in self.collect.banks
        ]

    def template(self, benchmark: str) -> str:
        return self.benchmarks[benchmark].prompt if benchmark in self.benchmarks else "{problem}"

    def recipe(self, model: ModelProfile, place: Place, budget: int) -> "Recipe":
        identity = self.engine.identity(model)
        return Recipe(place, identity, self.template(place.benchmark), budget, self.collect.sampling)

    def scope(self, key: str, split: str) -> str:
        return self.models[key].id if key in self.collect.unseen_models else split


@dataclass(frozen=True)
class Recipe:
    """Everything but the problem that decides a trajectory."""

    place: Place
    engine: dict[str, Any]
    template: str
    budget: int
    sampling: SamplingSettings

    def prompt(self, problem: Problem) -> str:
        return self.template.replace("{problem}", problem.problem)

    def key(self, problems: Sequence[Problem]) -> str:
        return digest(self, problems)

    def draft_key(self, problem: Problem) -> str:
        return digest(self, problem.problem_id, problem.problem)

    def bank_digest(self, bank: Bank) -> str:
        return digest(self.engine, bank.name, bank.identity)


@dataclass
class Lot:
    """Problems whose trajectories share a shard, and the batch that holds them if they are stored."""

    recipe: Recipe
    model: ModelProfile
    wanted: list[Bank]
    problems: list[Problem]
    batch: Batch | None
    outdated: bool  # the batch also holds problems that are gone, or references that have changed

    @property
    def lacking(self) -> list[Bank]:
        return [bank for bank in self.wanted if not self.batch or bank.name not in self.batch.banks]


@dataclass(frozen=True)
class Plan:
    stage: Stage  # its batches are those that no lot holds: imported ones, of models that are not selected
    lots: list[Lot]

    def work(self) -> dict[ModelProfile, list[Lot]]:
        """By model, so that each loads once."""
        lots = defaultdict(list)
        for lot in self.lots:
            if lot.batch is None or lot.lacking:
                lots[lot.model].append(lot)
        return dict(lots)

    def as_it_stands(self) -> Stage:
        return replace(self.stage, batches=self.stage.batches + [lot.batch for lot in self.lots if lot.batch])


def make_plan(setup: Setup, store: Store, load: Loader = load_problems) -> Plan:
    """Reads, and writes nothing. An experiment with imported trajectories generates no others."""
    ids = [model.id for model in setup.models.values()]
    if twice := {model for model in ids if ids.count(model) > 1}:
        raise InputError(f"two selected models have the id {min(twice)}. Give each its own experiment.name.")
    published = Stage.read(store)
    if published.is_imported:
        return _over_imported(setup, store, published)
    return _from_scratch(setup, store, published, load)


def fingerprint(store: Store, batch_key: str) -> str:
    """Binds a bank to the text that it probed: a trajectory generated again may come out differently."""
    return digest(batch_key, store.read(TRAJECTORIES, [batch_key], ["text"])["text"].to_pylist())


def bank_key(fingerprint: str, bank_digest: str) -> str:
    return f"{PROBED}-{fingerprint}-{bank_digest}"


def _from_scratch(setup: Setup, store: Store, published: Stage, load: Loader) -> Plan:
    collect = setup.collect
    if strangers := set(collect.unseen_models) - setup.models.keys():
        log.warning(
            "collect.unseen_models lists models that are not selected: %s", ", ".join(sorted(strangers))
        )
    splitting = {name: digest(collect.splits, b.stratify) for name, b in setup.benchmarks.items()}
    settings = {"collect": asdict(collect), "engine": setup.engine.name, "splitting": splitting}
    stage, lots = Stage([], [], [], settings), []
    for name, benchmark in setup.benchmarks.items():
        same = published.settings.get("splitting", {}).get(name) == splitting[name]
        earlier = [problem for problem in published.problems if same and problem.benchmark == name]
        stage.problems.extend(load(name, benchmark, collect.splits, earlier))

    stored = defaultdict(list)
    for batch in published.batches:
        stored[batch.place].append(batch)
    before = {(problem.benchmark, problem.problem_id): problem for problem in published.problems}
    for key, place, problems in _places(setup, stage.problems):
        model, benchmark = setup.models[key], setup.benchmarks[place.benchmark]
        stage.environments.append(
            asdict(place)
            | {"scope": setup.scope(key, place.split), "problems": len(problems), "budget": benchmark.budget}
            | {"answer_shape": benchmark.answer_shape, "source": _source(setup.engine)}
        )
        recipe = setup.recipe(model, place, benchmark.budget)
        for members, batch, outdated in _groups(
            store, recipe, problems, stored[place], before, collect.batch_size
        ):
            lots.append(_with_banks(store, Lot(recipe, model, setup.banks(model), members, batch, outdated)))
    if not lots:
        raise InputError(
            "there is nothing to collect: select a model and a benchmark, and give collect.seeds"
        )
    return Plan(stage, lots)


def _source(engine: EngineSettings) -> str:
    return "collected" if engine.name in ("transformers", "vllm", "endpoint") else "simulated"


def _places(setup: Setup, problems: Sequence[Problem]) -> Iterator[tuple[str, Place, list[Problem]]]:
    for key, model in setup.models.items():
        for name in setup.benchmarks:
            for split in ("test",) if key in setup.collect.unseen_models else SPLITS:
                if members := [p for p in problems if (p.benchmark, p.split) == (name, split)]:
                    for seed in setup.collect.seeds.get(split, ()):
                        yield key, Place(model.id, name, seed, split), members


def _groups(
    store: Store,
    recipe: Recipe,
    problems: Sequence[Problem],
    stored: Sequence[Batch],
    before: Mapping[tuple[str, int], Problem],
    size: int,
) -> Iterator[tuple[list[Problem], Batch | None, bool]]:
    """Published batches keep their members, whatever the batch size and the file have become."""
    left = {problem.problem_id: problem for problem in problems}
    for batch in stored:
        if not store.has(TRAJECTORIES, batch.key):
            continue
        held = [
            problem
            for n in _problem_ids(store, batch)
            if (problem := before.get((recipe.place.benchmark, n)))
        ]
        if recipe.key(held) == batch.key:
            same = [
                p.problem_id for p in held if p.problem_id in left and left[p.problem_id].problem == p.problem
            ]
            if kept := [left.pop(problem_id) for problem_id in same]:
                yield kept, batch, kept != held
    rest = list(left.values())
    for start in range(0, len(rest), size):
        members = rest[start : start + size]
        batch = Batch(recipe.place, recipe.key(members), len(members))
        yield members, batch if store.has(TRAJECTORIES, batch.key) else None, False


def _with_banks(store: Store, lot: Lot) -> Lot:
    """Leave in the lot's batch the imported banks, and those made here that still hold."""
    if lot.batch:
        banks, text = lot.batch.banks, fingerprint(store, lot.batch.key)
        imported = {name: key for name, key in banks.items() if not key.startswith(PROBED)}
        made = {name: key for name, key in banks.items() if key.startswith(bank_key(text, ""))}
        made |= {bank.name: bank_key(text, lot.recipe.bank_digest(bank)) for bank in lot.wanted}
        whole = {name: key for name, key in made.items() if store.has(PROBES, key)}
        lot.batch = replace(lot.batch, banks=whole | imported)
    return lot


def _over_imported(setup: Setup, store: Store, published: Stage) -> Plan:
    models = {model.id: model for model in setup.models.values()}
    theirs = {environment["model"] for environment in published.environments}
    if theirs.isdisjoint(models):
        raise InputError(
            f"this experiment holds imported traces of {', '.join(sorted(theirs))}, and `collect` only "
            "adds probes to them. Select that model with model=NAME, or collect afresh under another "
            "experiment.name."
        )
    budgets = {(row["model"], row["benchmark"]): row["budget"] for row in published.environments}
    problems = {(problem.benchmark, problem.problem_id): problem for problem in published.problems}
    lots = []
    for batch in published.batches:
        if model := models.get((place := batch.place).model):
            members = [problems[place.benchmark, problem_id] for problem_id in _problem_ids(store, batch)]
            recipe = setup.recipe(model, place, budgets[place.model, place.benchmark])
            lots.append(_with_banks(store, Lot(recipe, model, setup.banks(model), members, batch, False)))
    others = [batch for batch in published.batches if batch.place.model not in models]
    return Plan(replace(published, batches=others), lots)


def _problem_ids(store: Store, batch: Batch) -> list[int]:
    return store.read(TRAJECTORIES, [batch.key], ["problem_id"])["problem_id"].to_pylist()
