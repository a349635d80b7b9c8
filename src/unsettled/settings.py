"""What every section of the configuration is made of, and the sections that all studies share."""

import re
from typing import Annotated, Any, TypeVar, cast, dataclass_transform

import pydantic
from pydantic import ConfigDict, PositiveInt, StringConstraints

T = TypeVar("T")

# Safe as a folder name on every file system and in object storage.
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$")]


@dataclass_transform(frozen_default=True)
def section(cls: type[T]) -> type[T]:
    """A frozen dataclass that validates its values and refuses unknown keys."""
    config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True)
    return cast(type[T], pydantic.dataclasses.dataclass(cls, frozen=True, config=config))


def explain(error: pydantic.ValidationError) -> str:
    """The first fault that validation found, as one line. The value is left out: it may be a key."""
    fault = error.errors()[0]
    unknown = fault["type"] in ("unexpected_keyword_argument", "extra_forbidden")
    reason = "unknown key" if unknown else re.sub("^Value error, ", "", fault["msg"])
    if fault["input"] is None and fault["type"].endswith("_type"):
        reason = "needs a value"
    where = ".".join(map(str, fault["loc"]))
    return f"{where}: {reason}" if where else reason


@section
class ExperimentSettings:
    name: Name
    traces_from: Name  # the experiment whose trajectories and probes this one replays
    studies: tuple[str, ...]  # what `run` goes through
    note: str | None  # printed with the results of `run`


@section
class StorageSettings:
    root: Annotated[str, StringConstraints(min_length=1)]


@section
class RaySettings:
    address: str | None
    num_cpus: PositiveInt | None
    runtime_env: dict[str, Any]
