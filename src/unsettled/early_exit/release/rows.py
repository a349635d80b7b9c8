"""The release's records as rows of our tables."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

import pyarrow as pa

from unsettled.early_exit.release import formats
from unsettled.early_exit.tables import PROBES, TRAJECTORIES
from unsettled.early_exit.traces import Place
from unsettled.grading.extraction import collapse

# Byte-level tokenizers spell each unprintable byte as a letter from U+0100 on: a space is "Ġ".
_UNPRINTABLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_BYTE_OF_PIECE = {0x100 + index: byte for index, byte in enumerate(_UNPRINTABLE)}


def trajectory_rows(place: Place, records: Sequence[formats.Trajectory]) -> pa.Table:
    return TRAJECTORIES.from_rows(
        asdict(place)
        | {
            "trajectory_id": place.trajectory_id(record.problem_id),
            "problem_id": record.problem_id,
            "reference": str(record.target),
            # The release extracts a guess from unfinished reasoning too. That is no answer.
            "final_answer": collapse(_readable(record.final_answer or ""))
            if record.finished_naturally
            else "",
            "finished": record.finished_naturally,
            "finish_reason": record.finish_reason,
            "tokens": record.tokens_used,
            "prompt_tokens": record.accounting.main_prompt_tokens,
            "text": _readable(record.full_text),
            "latency_ms": 1000 * record.accounting.main_wall_clock_seconds,
        }
        for record in records
    )


def probe_rows(bank: str, by_trajectory: Mapping[str, list[formats.Probe]]) -> pa.Table:
    probes = [probe for listed in by_trajectory.values() for probe in listed]
    spellings = {answer: collapse(answer) for answer in {probe.probe_answer for probe in probes}}
    events = {}
    if bank == "events":
        events = {
            "triggers": [probe.trigger_types for probe in probes],
            "entropy_drop": [probe.entropy_drop for probe in probes],
            "entropy_z": [probe.entropy_z for probe in probes],
        }
    return PROBES.from_columns(
        trajectory_id=[name for name, listed in by_trajectory.items() for _ in listed],
        bank=pa.repeat(bank, len(probes)),
        position=[probe.token_position for probe in probes],
        answer=[spellings[probe.probe_answer] for probe in probes],
        certain=[probe.is_certain for probe in probes],
        output_tokens=[probe.probe_out_tokens for probe in probes],
        prompt_tokens=[probe.probe_prompt_tokens for probe in probes],
        latency_ms=[1000 * probe.probe_latency_seconds for probe in probes],
        **events,
    )


def trial_rows(by_trajectory: Mapping[str, list[formats.Trial]]) -> pa.Table:
    trials = [trial for listed in by_trajectory.values() for trial in listed]
    return PROBES.from_columns(
        trajectory_id=[name for name, listed in by_trajectory.items() for _ in listed],
        bank=pa.repeat("deer", len(trials)),
        position=[trial.token_position for trial in trials],
        answer=[collapse(_readable(trial.trial_answer)) for trial in trials],
        output_tokens=[trial.trial_out_tokens for trial in trials],
        prompt_tokens=[trial.trial_prompt_tokens for trial in trials],
        confidence=[trial.confidence for trial in trials],
        closed_thinking=[trial.think_close_emitted for trial in trials],
        text=[_readable(trial.trial_text) for trial in trials],
        logprobs=[[token.logprob for token in trial.logprobs] for trial in trials],
        finish_reason=[trial.trial_finish_reason for trial in trials],
        latency_ms=[1000 * trial.trial_latency_seconds for trial in trials],
    )


def _readable(text: str) -> str:
    """Some of the Llama runs stored the tokenizer's raw pieces in place of text."""
    if " " in text or not ("Ġ" in text or "Ċ" in text):
        return text
    pieces = text.translate(_BYTE_OF_PIECE)
    return b"".join(bytes([ord(c)]) if c <= "\xff" else c.encode() for c in pieces).decode(errors="replace")
