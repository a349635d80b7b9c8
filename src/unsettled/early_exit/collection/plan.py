"""What an experiment's traces must hold, and which of it is already in the store."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, replace

from unsettled.early_exit.collection.banks import BANKS, Bank
from unsettled.early_exit.collection.problems import Problem, load_problems
from unsettled.early_exit.collection.recipe import PROBED, Recipe, Setup, bank_key, probe_digest
from unsettled.early_exit.collection.settings import (
    Benchmark,
    SplitSettings,
)
from unsettled.early_exit.collection.stage import Stage
from unsettled.early_exit.collection.stored import Group, Stored, problem_ids
from unsettled.early_exit.settings import SPLITS
from unsettled.early_exit.tables import PROBES, TRAJECTORIES
from unsettled.early_exit.traces import Batch, Place
from unsettled.engines.settings import EngineSettings, ModelProfile
from unsettled.errors import InputError
from unsettled.store.identity import digest
from unsettled.store.store import Store

log = logging.getLogger(__name__)

Loader = Callable[[str, Benchmark, SplitSettings, Sequence[Problem]], list[Problem]]


@dataclass
class Lot:
    """Problems whose trajectories share a shard, and the batch that holds them if they are stored."""

    recipe: Recipe
    model: ModelProfile
    wanted: list[Bank]
    problems: list[Problem]
    batch: Batch | None
    outdated: bool

    @property
    def lacking(self) -> list[Bank]:
        return [bank for bank in self.wanted if not self.batch or bank.name not in self.batch.banks]


@dataclass(frozen=True)
class Plan:
    stage: Stage  # its batches are those that no lot holds: imported ones, of models that are not selected
    lots: list[Lot]

    def work(self) -> dict[ModelProfile, list[Lot]]:
        """By model, so that each loads once. The largest budgets go first, so that they end with the rest."""
        lots = defaultdict(list)
        for lot in self.lots:
            if lot.batch is None or lot.lacking:
                lots[lot.model].append(lot)
        return {model: sorted(own, key=lambda lot: -lot.recipe.budget) for model, own in lots.items()}

    def publish(self, store: Store, banks: Collection[str]) -> None:
        self.stage.publish(store, banks, [lot.batch for lot in self.lots if lot.batch])


def make_plan(setup: Setup, store: Store, load: Loader = load_problems) -> Plan:
    """Reads, and writes nothing. An experiment with imported trajectories generates no others."""
    ids = [model.id for model in setup.models.values()]
    if twice := {model for model in ids if ids.count(model) > 1}:
        raise InputError(f"two selected models have the id {min(twice)}. Give each its own experiment.name.")
    published = Stage.read(store)
    if published.is_imported:
        return _over_imported(setup, store, published)
    return _from_scratch(setup, store, published, load)


def _from_scratch(setup: Setup, store: Store, published: Stage, load: Loader) -> Plan:
    collect = setup.collect
    if strangers := set(collect.unseen_models) - setup.models.keys():
        log.warning(
            "collect.unseen_models lists models that are not selected: %s", ", ".join(sorted(strangers))
        )
    splitting = {name: digest(collect.splits, b.stratify) for name, b in setup.benchmarks.items()}
    settings = {"collect": asdict(collect), "engine": setup.engine.name, "splitting": splitting}
    settings["probes"] = asdict(collect.probes)
    stage, lots = Stage([], [], [], settings, published.identity), []
    unchanged = splitting.items() & published.settings.get("splitting", {}).items()
    earlier = [p for p in published.problems if (p.benchmark, splitting.get(p.benchmark)) in unchanged]
    for name, benchmark in setup.benchmarks.items():
        stage.problems.extend(load(name, benchmark, collect.splits, earlier + stage.problems))

    stored = Stored(store, published)
    for key, place, problems in _places(setup, stage.problems):
        model, benchmark = setup.models[key], setup.benchmarks[place.benchmark]
        stage.environments.append(setup.environment(key, place, len(problems), _source(setup.engine)))
        recipe = setup.recipe(model, place, benchmark.budget)
        groups = stored.groups(recipe, problems, collect.batch_size)
        lots += [_lot(setup, store, recipe, model, group) for group in groups]
    if not lots:
        raise InputError(
            "there is nothing to collect: select a model and a benchmark, and give collect.seeds"
        )
    kept = {lot.batch.key for lot in lots if lot.batch}
    if aside := [b for b in published.batches if b.key not in kept and store.has(TRAJECTORIES, b.key)]:
        log.warning(
            "These settings leave out %s of the experiment's trajectories, such as those of %s. They stay in "
            "the store, and `collect` with their settings shows them again.",
            *(f"{sum(batch.trajectories for batch in aside):,}", aside[0].place),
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


def _lot(setup: Setup, store: Store, recipe: Recipe, model: ModelProfile, group: Group) -> Lot:
    """Its batch keeps the imported banks, and those made here with today's probe settings."""
    problems, batch, outdated = group
    wanted = setup.banks(model)
    if batch:
        imported = {name: key for name, key in batch.banks.items() if not key.startswith(PROBED)}
        made = {
            name: key
            for name, key in batch.banks.items()
            if key.endswith(probe_digest(BANKS[name](setup.collect.probes, model)))
        } | {bank.name: bank_key(batch.key, recipe.bank_digest(bank)) for bank in wanted}
        whole = {name: key for name, key in made.items() if store.has(PROBES, key)}
        batch = replace(batch, banks=whole | imported)
    return Lot(recipe, model, wanted, problems, batch, outdated)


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
            members = [problems[place.benchmark, problem_id] for problem_id in problem_ids(store, batch.key)]
            recipe = setup.recipe(model, place, budgets[place.model, place.benchmark])
            lots.append(_lot(setup, store, recipe, model, Group(members, batch)))
    others = [batch for batch in published.batches if batch.place.model not in models]
    settings = published.settings | {"probes": asdict(setup.collect.probes)}
    return Plan(replace(published, batches=others, settings=settings), lots)
