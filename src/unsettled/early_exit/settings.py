"""The rule grid and the gates."""

from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from unsettled.settings import section

# At one position, probes are taken in this order.
Bank = Literal["dense", "events", "wording", "boundary", "deer", "margin", "entropy", "similarity", "readout"]
Trigger = Literal["conclusion_marker", "entropy_drop", "reflection_transition", "answer_candidate"]
Split = Literal["train", "dev", "test"]
BANKS: tuple[str, ...] = get_args(Bank)
SPLITS: tuple[Split, ...] = get_args(Split)
GRID_BANKS = ("dense", "events", "wording")
TRIGGERS: tuple[str, ...] = get_args(Trigger)


@section
class Schedule:
    """Which probes a rule takes: from `start`, every `every` tokens and at each listed trigger.

    These thin the banks of GRID_BANKS. The others follow the text, and all their probes are taken.
    """

    banks: tuple[Bank, ...] = Field(min_length=1)
    start: NonNegativeInt = 0
    every: PositiveInt = 1
    triggers: tuple[Trigger, ...] = ()
    min_entropy_drop: float = 0
    min_entropy_z: float = 0
    gap: NonNegativeInt = 0  # skip a position that lies closer than this to the last one taken
    limit: PositiveInt | None = None  # take no more probes than this


@section
class RuleSettings:
    schedules: dict[str, Schedule]
    grids: dict[str, dict[str, Any] | None]  # a family and, for each of its knobs, the values to cross
    plugins: tuple[Path, ...] = ()  # Python files that define further families
    budget: PositiveInt | None = None  # replay as if no trajectory could be longer than this


@section
class Gate:
    max_drop_pp: float = Field(ge=-100, le=100)
    min_net_saving: float = Field(le=1)
    min_positive_share: float = Field(ge=0, le=1)


@section
class GateSettings:
    limits: Annotated[dict[str, Gate], Field(min_length=1)]
    select_on: Literal["dev", "train+dev"]
    margin_pp: NonNegativeFloat
    min_baseline_correct: PositiveInt
    confirm: Literal["all", "selected"]
    controls: tuple[str, ...]  # families that `confirm: selected` replays beside the selected rules
