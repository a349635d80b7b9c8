"""A rule file bound to a model and an engine, with every fault found before the first request."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from unsettled.early_exit.certification.rule_file import Certificate, RuleFile
from unsettled.early_exit.collection import similarity
from unsettled.early_exit.collection.banks import BANKS, Asked, Bank
from unsettled.early_exit.collection.positions import Site
from unsettled.early_exit.live.growing import Growing
from unsettled.early_exit.live.settings import ServeSettings
from unsettled.early_exit.rules.grid import expand
from unsettled.early_exit.rules.rule import Rule
from unsettled.early_exit.settings import RuleSettings
from unsettled.engines.settings import EngineSettings, ModelProfile
from unsettled.engines.tokenizer import ChatTokenizer
from unsettled.errors import InputError
from unsettled.grading import grader


@dataclass(frozen=True)
class Policy:
    file: RuleFile
    rule: Rule  # with the ending that is served
    model: ModelProfile
    recorded: frozenset[str]  # the banks that a recorded request has in full; empty if none is recorded

    @classmethod
    def of(
        cls, file: RuleFile, models: Collection[ModelProfile], plugins: Sequence[Path], asked: ServeSettings
    ) -> "Policy":
        model = next((model for model in models if model.id == file.model), None)
        if model is None:
            raise InputError(
                f"this rule file is for {file.model}, and the selected model is "
                f"{', '.join(model.id for model in models)}. A rule holds only for the model that it was "
                "chosen on: select that one with model=NAME."
            )
        rule = file.rule(plugins)
        if asked.ending not in (None, rule.ending):
            grids = {"served": file.grid | {"ending": asked.ending}}
            try:
                (rule,) = expand(RuleSettings(file.schedules, dict(grids), tuple(plugins)))
            except InputError as error:
                raise InputError(
                    f"serve.ending: {rule.id} reads no answer, so it ends in a readout"
                ) from error
        return cls(file, rule, model, rule.banks | set(asked.banks) if asked.records else frozenset())

    @property
    def certificate(self) -> Certificate | None:
        return self.file.certificate if self.rule.id == self.file.rule_id else None

    @property
    def standing(self) -> str:
        if bound := self.certificate:
            return (
                f"It is certified to lose under {bound.max_drop_pp:g} pp ({bound.weighting}, "
                f"{bound.confidence * 100:g}% confidence) on problems like the {bound.problems:,} tested."
            )
        voided = ", because its certificate is for the other ending" if self.file.certificate else ""
        return f"It is NOT certified{voided}: nothing bounds the accuracy that it loses."

    def banks(self, whole: bool) -> list[Bank]:
        """Those that are scanned for sites, in the order in which they are taken at one position."""
        read = {name for signal in self.rule.signals for name in signal.schedule.banks}
        return self._named(self.recorded if whole else read)

    def room(self, tokenizer: ChatTokenizer) -> int:
        """The most context that a probe takes beyond its prefix."""
        asked = (bank for bank in self._every_bank if isinstance(bank, Asked))
        return max((len(tokenizer.encode(b.suffix(Site(0, True)))) + b.max_tokens for b in asked), default=0)

    def check(self, engine: EngineSettings) -> None:
        if not (engine.capabilities.token_ids and engine.capabilities.logprobs):
            raise InputError(
                f"probes need token ids and log-probabilities, which the {engine.name} engine lacks as "
                "configured. For a vLLM server add engine.server=vllm."
            )
        for bank in self._every_bank:
            if lacking := [need for need in bank.needs if not getattr(engine.capabilities, need)]:
                raise InputError(f"the {bank.name} bank needs `{lacking[0]}`, which this engine lacks")
            marked = bank.name == "margin" or (bank.name == "deer" and self.model.confidence == "geometric")
            if marked and self.model.end_of_thinking is None:
                raise InputError(f"the {bank.name} bank needs end_of_thinking, which {self.model.id} lacks")

    def warm_up(self) -> None:
        """Compile the rule's kernels and load what it calls, so that no request waits for them."""
        if any(bank.name == "similarity" for bank in self._every_bank):
            similarity.load_encoder(self.file.probes.similarity.model)
        if self.recorded or any(signal.name == "dynasor" for signal in self.rule.signals):
            grader.self_check()
        growing, banks = Growing(self.rule, self.file.answer_shape), self.banks(whole=False)
        starts = sorted({max(s.schedule.start, s.after) for s in self.rule.signals})
        rows = [{"bank": bank.name, "position": start, "answer": "1"} for start in starts for bank in banks]
        growing.needed(rows)
        with suppress(InputError):  # a plug-in need not make sense of these rows
            growing.stop(rows)

    @property
    def _every_bank(self) -> list[Bank]:
        return self._named(self.recorded | self.rule.banks)

    def _named(self, names: Collection[str]) -> list[Bank]:
        return [kind(self.file.probes, self.model) for name, kind in BANKS.items() if name in names]
