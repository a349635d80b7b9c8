"""The whole configuration, validated into frozen dataclasses before any work starts."""

import re
from pathlib import Path
from typing import Any

import pydantic

from unsettled.debate.settings import CostSettings, DebateSettings, PriceSettings
from unsettled.discussion.settings import DiscussionSettings, EstimateSettings, TheorySettings
from unsettled.early_exit.certification.settings import CertifySettings
from unsettled.early_exit.collection.settings import Benchmark, CollectSettings
from unsettled.early_exit.live.settings import ServeSettings
from unsettled.early_exit.settings import GateSettings, RuleSettings
from unsettled.engines.settings import AnyEngine, ModelProfile
from unsettled.errors import InputError
from unsettled.grading.settings import GradingSettings
from unsettled.settings import ExperimentSettings, Name, RaySettings, StorageSettings, explain, section

_SECRET = re.compile(r"(^|_)(key|token|secret|password|credentials?)(_id)?$", re.IGNORECASE)
_PASSWORD_IN_URL = re.compile(r"(?<=://)[^/@\s]+@")


@section
class Config:
    experiment: ExperimentSettings
    storage: StorageSettings
    ray: RaySettings
    engine: AnyEngine
    models: dict[str, ModelProfile]
    grading: GradingSettings
    rules: RuleSettings
    gates: GateSettings
    certify: CertifySettings
    serve: ServeSettings
    benchmarks: dict[Name, Benchmark]
    collect: CollectSettings
    discussion: DiscussionSettings
    estimate: EstimateSettings
    theory: TheorySettings
    debate: DebateSettings
    price: PriceSettings
    cost: CostSettings


def configure(*overrides: str, config_dir: str | Path | None = None) -> Config:
    """The configuration that `overrides` select, written as on the command line.

    Files in `config_dir` add to the built-in groups, and take the place of built-in files of the same name.
    """
    from unsettled.composition import compose  # workers that unpickle a Config need no Hydra

    try:
        return pydantic.TypeAdapter(Config).validate_python(compose(overrides, config_dir))
    except pydantic.ValidationError as error:
        raise InputError(f"bad configuration: {explain(error)}") from error


def printable(config: Config) -> dict[str, Any]:
    """The configuration as plain values, with anything that looks like a credential hidden."""
    adapter = pydantic.TypeAdapter(Config)  # an engine given from Python is shown by its class
    return _hide(
        adapter.dump_python(config, mode="json", fallback=lambda v: type(v).__name__, warnings=False)
    )


def _hide(value: Any) -> Any:
    if isinstance(value, dict):
        return {k: "***" if v and _SECRET.search(str(k)) else _hide(v) for k, v in value.items()}
    return _PASSWORD_IN_URL.sub("***@", value) if isinstance(value, str) else value
