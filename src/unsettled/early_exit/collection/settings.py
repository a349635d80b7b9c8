"""The `benchmarks` and `collect` sections of the configuration. conf/ explains each key."""

import math
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from unsettled.early_exit.settings import Bank, Split
from unsettled.settings import section

AnswerShape = Literal["any", "not_choice_letter", "has_digit"]
Seed = Annotated[int, Field(ge=0, lt=2**63)]


@section
class Dataset:
    id: str
    files: str
    revision: str | None = None
    size: PositiveInt | None = None  # checks a download, and lets a dry run do without one


@section
class Benchmark:
    path: str | None
    dataset: Dataset | None
    reference_after: str | None
    stratify: tuple[str, ...]
    limit: PositiveInt | None
    prompt: str
    budget: PositiveInt
    answer_shape: AnswerShape

    def __post_init__(self) -> None:
        if "{problem}" not in self.prompt:
            raise ValueError("prompt must contain {problem}")


@section
class SplitSettings:
    seed: int
    shares: dict[Split, NonNegativeFloat]

    def __post_init__(self) -> None:
        if not math.isclose(sum(self.shares.values()), 1):
            raise ValueError("shares must add up to 1")


@section
class SamplingSettings:
    temperature: NonNegativeFloat
    top_p: Annotated[float, Field(gt=0, le=1)]


@section
class AnswerProbe:
    suffix: str
    max_tokens: PositiveInt
    stop: tuple[str, ...]
    sampling: SamplingSettings


@section
class DenseSettings:
    every: PositiveInt


@section
class EventSettings:
    start: NonNegativeInt
    gap: PositiveInt
    most: PositiveInt
    boundary_within: NonNegativeInt
    recent_tokens: PositiveInt
    earlier_tokens: Annotated[int, Field(ge=2)]
    entropy_drop: NonNegativeFloat


@section
class WordingSettings:
    lead: str


@section
class DeerSettings:
    words: Annotated[tuple[Annotated[str, Field(pattern=r"^\w{1,24}$")], ...], Field(min_length=1)]
    most: PositiveInt
    suffix: str
    max_tokens: PositiveInt


@section
class EntropySettings:
    cue: str


@section
class SimilaritySettings:
    model: str


@section
class ReadoutSettings:
    cue: str
    max_tokens: PositiveInt


@section
class ProbeSettings:
    """Everything that decides where the banks probe, and with what."""

    answer: AnswerProbe
    dense: DenseSettings
    events: EventSettings
    wording: WordingSettings
    deer: DeerSettings
    entropy: EntropySettings
    similarity: SimilaritySettings
    readout: ReadoutSettings


@section
class CollectSettings:
    seeds: dict[Split, tuple[Seed, ...]]
    unseen_models: tuple[str, ...]
    splits: SplitSettings
    sampling: SamplingSettings
    banks: tuple[Bank, ...]
    probes: ProbeSettings
    batch_size: PositiveInt

    def __post_init__(self) -> None:
        if any(len(set(seeds)) < len(seeds) for seeds in self.seeds.values()):
            raise ValueError("seeds lists a seed twice for one split")
