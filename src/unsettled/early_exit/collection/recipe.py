"""The settings that decide a trajectory and its probes, and the keys that follow from them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from unsettled.early_exit.collection.banks import BANKS, Bank
from unsettled.early_exit.collection.problems import Problem
from unsettled.early_exit.collection.settings import Benchmark, CollectSettings, SamplingSettings
from unsettled.early_exit.traces import Place
from unsettled.engines.settings import EngineSettings, ModelProfile
from unsettled.store.identity import digest

PROBED = "probed"  # starts the key of every bank made here, as opposed to an imported one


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

    def environment(self, model_key: str, place: Place, problems: int, source: str) -> dict[str, Any]:
        """A row of `environments`. Recorded traces may name a benchmark that is not configured."""
        benchmark = self.benchmarks.get(place.benchmark)
        return asdict(place) | {
            "scope": place.model if model_key in self.collect.unseen_models else place.split,
            "problems": problems,
            "budget": benchmark.budget if benchmark else 0,
            "answer_shape": benchmark.answer_shape if benchmark else "any",
            "source": source,
        }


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

    def key(self, problems: Sequence[Problem], texts: Sequence[str]) -> str:
        """Of a batch. It covers the texts, because a trajectory generated again may come out differently."""
        return f"{digest(self)}-{digest(problems)}-{digest(texts)}"

    def made(self, key: str, problems: Sequence[Problem]) -> bool:
        return key.startswith(f"{digest(self)}-{digest(problems)}-")

    def draft_key(self, problem: Problem) -> str:
        return digest(self, problem.problem_id, problem.problem)

    def bank_digest(self, bank: Bank) -> str:
        return f"{digest(self.engine)}_{probe_digest(bank)}"


def probe_digest(bank: Bank) -> str:
    return digest(bank.name, bank.identity)


def bank_key(batch_key: str, bank_digest: str) -> str:
    return f"{PROBED}-{digest(batch_key)}-{bank_digest}"
