"""Hydra at the door: compose the YAML, validate it, and hand on frozen dataclasses."""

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

_PACKAGE = Path(__file__).parent
# A wheel carries conf/ inside the package; a checkout keeps it at the top.
BUILT_IN = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"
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
    try:
        return pydantic.TypeAdapter(Config).validate_python(_compose(overrides, config_dir))
    except pydantic.ValidationError as error:
        raise InputError(f"bad configuration: {explain(error)}") from error


def printable(config: Config) -> dict[str, Any]:
    """The configuration as plain values, with anything that looks like a credential hidden."""
    return _hide(pydantic.TypeAdapter(Config).dump_python(config, mode="json"))


def _hide(value: Any) -> Any:
    if isinstance(value, dict):
        return {k: "***" if v and _SECRET.search(str(k)) else _hide(v) for k, v in value.items()}
    return _PASSWORD_IN_URL.sub("***@", value) if isinstance(value, str) else value


def _compose(overrides: tuple[str, ...], config_dir: str | Path | None) -> Any:
    import yaml
    from hydra._internal.config_loader_impl import ConfigLoaderImpl
    from hydra._internal.utils import create_config_search_path
    from hydra.errors import HydraException
    from hydra.types import RunMode
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    # `hydra.compose` would need global state, and would let a built-in file shadow the user's.
    search_path = create_config_search_path(f"file://{BUILT_IN}")
    if config_dir is not None:
        if not Path(config_dir).is_dir():
            raise InputError(f"--config-dir {config_dir} is not a folder")
        search_path.prepend("user", f"file://{Path(config_dir).resolve()}")
    try:
        loader = ConfigLoaderImpl(search_path)
        composed = loader.load_configuration("config", [_quote(o) for o in overrides], RunMode.RUN, False)
        OmegaConf.set_struct(composed, False)
        del composed["hydra"]
        return OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError, OSError) as error:
        reason = re.split(r"\n(?:To append|Config search path|See https|\s+full_key)", str(error))[0]
        unknown = re.fullmatch(r"Could not override '(.*)'\.", reason.strip())
        raise InputError(
            f"bad configuration: {f'{unknown[1]}: unknown key' if unknown else reason.strip()}"
        ) from error


def _quote(override: str) -> str:
    """Hydra's grammar refuses many characters of ordinary paths and sentences. Quote such values."""
    key, equals, value = override.partition("=")
    if not equals or re.fullmatch(r"[\w./:+,-]*|[\[{'\"$].*", value, re.ASCII | re.DOTALL):
        return override
    return f"{key}='" + re.sub(r"(\\*)('|$)", lambda m: m[1] * 2 + ("\\'" if m[2] else ""), value) + "'"
