"""The release's JSON files, as far as replay needs them. Field names are the release's own."""

from typing import Annotated

from msgspec import Meta, Struct

from unsettled.early_exit.settings import Split, Trigger

Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]


class Assignment(Struct):
    benchmark: str
    dataset_index: Count
    split: Split


class SplitManifest(Struct):
    assignments: list[Assignment]


class Problem(Struct):
    problem: str
    answer: str | int | float


class RunSettings(Struct):
    model: str
    dataset: str
    base_seed: Count
    budget: Count
    phase: str
    model_role: str
    split_labels: list[str]


class RunManifest(Struct):
    run_settings: RunSettings


class Accounting(Struct):
    main_prompt_tokens: Count
    main_wall_clock_seconds: float


class Trajectory(Struct):
    problem_id: Count
    problem: str
    target: str | int | float
    full_text: str
    tokens_used: Count
    finished_naturally: bool
    finish_reason: str | None
    final_answer: str | None
    accounting: Accounting
    run_settings: RunSettings


class Probe(Struct, gc=False):
    token_position: Count
    probe_answer: str
    is_certain: bool
    probe_out_tokens: Count
    probe_prompt_tokens: Count
    probe_latency_seconds: float
    trigger_types: tuple[Trigger, ...] = ()
    entropy_drop: float | None = None
    entropy_z: float | None = None


class Logprob(Struct, gc=False):
    logprob: float


class Trial(Struct):
    token_position: Count
    trial_answer: str
    confidence: float
    think_close_emitted: bool
    trial_out_tokens: Count
    trial_prompt_tokens: Count
    trial_text: str
    trial_finish_reason: str | None
    trial_latency_seconds: float
    logprobs: list[Logprob]


class Origin(Struct):
    """What every bank record says of the trajectory that it probed."""

    model: str
    dataset: str
    base_seed: Count
    problem_id: Count
    main_token_count_recorded: Count


class ProbeFile(Origin):
    schema_version: str
    probes: list[Probe]


class TrialRecord(Origin):
    trials: list[Trial]
