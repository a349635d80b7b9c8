"""The settings of `discuss`, `estimate` and `theory`. conf/ explains each one."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, StringConstraints

from unsettled.discussion.arms import FORCED, ROUND_ZERO, instruction_of
from unsettled.settings import Name, section

MAX_AGENTS = 1000
MAX_ROUNDS = 1000

Share = Annotated[float, Field(ge=0, le=1)]
Agents = Annotated[int, Field(ge=2, le=MAX_AGENTS)]
Rounds = Annotated[int, Field(ge=1, le=MAX_ROUNDS)]
PerLevel = Annotated[int, Field(ge=1, le=100_000)]
FilePath = Annotated[str, StringConstraints(min_length=1)]
ArmName = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_-]{0,49}$")]
Levels = Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)]


def _several(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


OneOrMore = BeforeValidator(_several)


@section
class HiddenProfileSource:
    kind: Literal["hidden_profile"]
    informed: Annotated[Levels, OneOrMore]
    per_level: PerLevel


@section
class MedEinstSource:
    kind: Literal["medeinst"]
    path: FilePath
    informed: Annotated[Levels, OneOrMore]
    per_level: PerLevel


@section
class MusiqueSource:
    kind: Literal["musique"]
    path: FilePath
    hops: Annotated[Levels, OneOrMore]
    per_level: PerLevel


@section
class FileSource:
    kind: Literal["hiddenbench", "custom"]
    path: FilePath
    limit: PositiveInt | None


Source = HiddenProfileSource | MedEinstSource | MusiqueSource | FileSource


@section
class DiscussionSettings:
    tasks: Annotated[dict[Name, Annotated[Source, Field(discriminator="kind")]], Field(min_length=1)]
    agents: Agents
    peers: PositiveInt | None
    rounds: Rounds
    teams: tuple[Annotated[tuple[str, ...], Field(min_length=1), OneOrMore], ...] | None
    reasoning: bool | Literal["both"] | None
    instructions: Annotated[tuple[ArmName, ...], OneOrMore]
    forced: Annotated[tuple[Literal["transparent", "forced_majority"], ...], OneOrMore]
    instruction_texts: dict[ArmName, str]
    probe: Literal["separate", "joint"]
    temperature: Annotated[float, Field(ge=0, le=2)]
    reply_tokens: PositiveInt
    reasoning_tokens: PositiveInt
    seed: NonNegativeInt
    tasks_per_shard: PositiveInt
    teams_in_flight: PositiveInt

    def __post_init__(self) -> None:
        arms = (*self.instructions, *self.forced)
        if not arms or len(set(arms)) < len(arms):
            raise ValueError("instructions and forced must name at least one arm, and none twice")
        for name in self.instructions:
            if name in (ROUND_ZERO, *FORCED) or instruction_of(name) != name:
                raise ValueError(f"{name} cannot name an instruction. Forced modes go in discussion.forced")
            if name not in self.instruction_texts:
                known = ", ".join(self.instruction_texts)
                raise ValueError(f"instruction_texts has no {name}. It has {known}")
        if self.peers and self.peers >= self.agents:
            raise ValueError("peers must be fewer than agents, or null for everyone")
        if self.teams == ():
            raise ValueError("teams must list at least one team, or be null for a team of each model")


@section
class EstimateSettings:
    max_unparsed: Share
    max_off_rule: Share
    min_opportunities: NonNegativeInt
    weak_opportunities: NonNegativeInt
    weak_correction: Share
    briefing_lead: int | None
    draws: Annotated[int, Field(ge=100, le=1_000_000)]
    resamples: Annotated[int, Field(ge=2, le=100_000)]
    prediction_draws: Annotated[int, Field(ge=20, le=5000)]
    decomposition: Literal["normal", "binomial"]
    decomposition_opportunities: PositiveInt
    sweeps: Annotated[int, Field(ge=100, le=100_000)]
    seed: NonNegativeInt


@section
class TheorySettings:
    c: Annotated[tuple[Share, ...], Field(min_length=1, max_length=1001), OneOrMore]
    a: Share
    rho: Share
    r: Share
    p: Share
    agents: Agents
    peers: PositiveInt | None
    rounds: Rounds
    options: Annotated[int, Field(ge=2, le=50)]
    simulated_teams: Annotated[int, Field(ge=1, le=100_000)]
    seed: NonNegativeInt

    def __post_init__(self) -> None:
        if self.peers and self.peers >= self.agents:
            raise ValueError("peers must be fewer than agents, or null for everyone")
