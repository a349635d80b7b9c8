"""What the rule would have done to a request that ran to its end, and the record of that run."""

import asyncio
from dataclasses import asdict, dataclass
from secrets import randbits

from unsettled.early_exit.collection.settings import SplitSettings
from unsettled.early_exit.live import traffic
from unsettled.early_exit.live.chat import Chat
from unsettled.early_exit.live.exchange import Exchange
from unsettled.early_exit.live.traffic import Run
from unsettled.early_exit.live.watch import Watch
from unsettled.early_exit.traces import Place
from unsettled.grading import grader
from unsettled.grading.extraction import final_answer


@dataclass(frozen=True)
class Audit:
    """Each request is a problem of its own, whose reference is the answer that its full run gave."""

    place: Place
    problem_id: int
    conversation: str | None  # None unless text is kept

    @classmethod
    def of(cls, chat: Chat, model: str, splits: SplitSettings, keep_text: bool) -> "Audit":
        conversation = "\n\n".join(message["content"] for message in chat.messages)
        place = traffic.place(model, traffic.split_of(conversation, splits))
        return cls(place, randbits(63), conversation if keep_text else None)

    @property
    def trajectory_id(self) -> str:
        return self.place.trajectory_id(self.problem_id)

    async def conclude(self, exchange: Exchange, timeout_s: float) -> Run | None:
        """Wait for the last probes, and fill in the exchange's row. None if a probe failed."""
        watch, served = exchange.watch, exchange.served
        assert watch
        served.outcome = "probe_failed"  # if this is cut short, too
        await watch.task
        verdict = None if watch.failed else await _verdict(watch)
        if verdict is None:
            return None
        run = await asyncio.to_thread(self._run, exchange, watch)
        served.rule_tokens, answer = verdict
        if (reference := run.trajectory["reference"]) and answer is not None:
            outcomes = await asyncio.to_thread(grader.grade, [(reference, answer)], timeout_s)
            served.same_answer = outcomes == [grader.Outcome.equal]
        served.stop_position = watch.stop_site.position if watch.stop else None
        served.outcome, served.trajectory_id = "completed", self.trajectory_id
        return run

    def _run(self, exchange: Exchange, watch: Watch) -> Run:
        trace, text, reason = watch.trace, "".join(exchange.texts), exchange.last.finish_reason
        answer = final_answer(text, watch.policy.model.end_of_thinking, reason != "length")
        row = asdict(self.place) | {
            "trajectory_id": self.trajectory_id,
            "problem_id": self.problem_id,
            "reference": answer,
            "final_answer": answer,
            "finished": reason != "length",
            "finish_reason": reason,
            "tokens": len(trace.token_ids),
            "prompt_tokens": len(trace.prompt_token_ids),
            "latency_ms": exchange.served.latency_ms,
        }
        if self.conversation is not None:
            row |= {"text": text, "prompt_token_ids": trace.prompt_token_ids, "token_ids": trace.token_ids}
        return Run(row, self.conversation, [result for _, result in sorted(watch.results.items())])


async def _verdict(watch: Watch) -> tuple[int, str | None] | None:
    """The tokens that replay charges the rule, and the answer that its stop commits."""
    paid = [watch.results[row] for row in watch.taken]
    answer = watch.stop.answer if watch.stop else None
    if watch.stop and watch.policy.rule.ending == "readout":
        if (readout := await watch.readout()) is None:
            return None
        answer, paid = readout["answer"], paid if readout is paid[-1] else [*paid, readout]
    position = watch.stop_site.position if watch.stop else len(watch.trace.token_ids)
    return position + sum(row["output_tokens"] for row in paid), answer
