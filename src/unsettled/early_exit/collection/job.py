"""What an actor does for one trajectory: generate it, store it, and probe it while its cache is warm.

Both results are stored as drafts the moment they exist, so a kill loses only calls in flight. The driver
gathers drafts into the shards that the views show, and then deletes them.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

import pyarrow as pa

from unsettled.early_exit.collection import probing
from unsettled.early_exit.collection.banks import Bank, Fields
from unsettled.early_exit.collection.problems import Problem
from unsettled.early_exit.collection.recipe import Recipe
from unsettled.early_exit.tables import PROBES, TRAJECTORIES
from unsettled.engines.caller import Caller, CallFailed
from unsettled.engines.interface import Request
from unsettled.engines.ledger import Tag
from unsettled.engines.tokenizer import ChatTokenizer
from unsettled.errors import InputError
from unsettled.grading.extraction import final_answer
from unsettled.store.identity import derive_seed, digest
from unsettled.store.schema import Table

TRAJECTORY_DRAFTS = Table("trajectory_drafts", TRAJECTORIES.schema)
PROBE_DRAFTS = Table("probe_drafts", PROBES.schema)
RETOKENIZED_WITHIN = 0.02  # of the recorded length; further off, positions would not mean the same


@dataclass(frozen=True)
class Job:
    lot: int
    recipe: Recipe
    problem: Problem
    banks: tuple[Bank, ...]
    trajectory: pa.Table | None  # its row, if it is already in a shard

    @property
    def tag(self) -> Tag:
        problem = self.problem
        trajectory_id = self.recipe.place.trajectory_id(problem.problem_id)
        return Tag(
            "early_exit", trajectory_id, "trajectory", case_id=f"{problem.benchmark}/{problem.problem_id}"
        )


@dataclass(frozen=True)
class Done:
    lot: int
    problem_id: int
    trajectory: pa.Table
    probes: dict[str, pa.Table]  # by bank
    drafts: list[tuple[Table, str]]


@dataclass(frozen=True)
class Failed:
    lot: int
    reason: str


class Unusable(Exception):
    """A trajectory that would distort the results if it were kept."""


async def run(caller: Caller, job: Job) -> Done | Failed:
    recipe, key = job.recipe, job.recipe.draft_key(job.problem)
    trajectory = await _stored(caller, TRAJECTORY_DRAFTS, key) if job.trajectory is None else job.trajectory
    try:
        if generated := trajectory is None:
            trajectory = await _generate(caller, job)
            await caller.write(TRAJECTORY_DRAFTS, key, trajectory)
        (row,) = trajectory.to_pylist()
        probed = digest(key, row["prompt_token_ids"], row["text"])
        keys = {bank.name: digest(probed, recipe.bank_digest(bank)) for bank in job.banks}
        probes = {name: await _stored(caller, PROBE_DRAFTS, draft) for name, draft in keys.items()}
        if lacking := [bank for bank in job.banks if probes[bank.name] is None]:
            rows = await _probe(caller, job, lacking, row, generated)
            for bank in lacking:
                probes[bank.name] = PROBES.from_rows(probe for probe in rows if probe["bank"] == bank.name)
                await caller.write(PROBE_DRAFTS, keys[bank.name], probes[bank.name])
    except (CallFailed, Unusable) as error:
        return Failed(job.lot, f"{job.tag.run_id}: {error}")
    drafts = [(TRAJECTORY_DRAFTS, key), *((PROBE_DRAFTS, draft) for draft in keys.values())]
    return Done(job.lot, job.problem.problem_id, trajectory, probes, drafts)


def prompt_ids(tokenizer: ChatTokenizer, user_turn: str) -> list[int]:
    return tokenizer.chat([{"role": "user", "content": user_turn}])


async def _stored(caller: Caller, table: Table, key: str) -> pa.Table | None:
    store = caller.store
    if await asyncio.to_thread(store.has, table, key):
        with suppress(InputError):  # another run has just gathered it
            return await asyncio.to_thread(store.read, table, [key])
    return None


async def _generate(caller: Caller, job: Job) -> pa.Table:
    recipe, tag = job.recipe, job.tag
    prompt = prompt_ids(caller.tokenizer, recipe.prompt(job.problem))
    request = Request(
        prompt,
        recipe.budget,
        recipe.sampling.temperature,
        recipe.sampling.top_p,
        derive_seed(tag.run_id),
        logprobs=True,
        watch=caller.tokenizer.end_of_thinking_id if caller.capabilities.watch else None,
    )
    reply = await caller.call(request, tag)
    completion = reply.completion
    finished = completion.finish_reason != "length"
    if not finished and len(completion.token_ids) < recipe.budget:
        raise Unusable(
            f"the server cut it off after {len(completion.token_ids):,} of its {recipe.budget:,} tokens. "
            "Raise the server's own limit, or lower the benchmark's budget"
        )
    row = asdict(recipe.place) | {
        "trajectory_id": tag.run_id,
        "problem_id": job.problem.problem_id,
        "reference": job.problem.reference,
        "final_answer": final_answer(completion.text, caller.model.end_of_thinking, finished),
        "finished": finished,
        "finish_reason": completion.finish_reason,
        "tokens": len(completion.token_ids),
        "prompt_tokens": len(prompt),
        "text": completion.text,
        "prompt_token_ids": prompt,
        "token_ids": completion.token_ids,
        "logprobs": completion.logprobs,
        "entropies": completion.entropies,
        "margins": probing.margins(completion) or None,
        "latency_ms": reply.latency_ms,
    }
    return TRAJECTORIES.from_rows([row])


async def _probe(
    caller: Caller, job: Job, banks: Sequence[Bank], row: dict[str, Any], generated: bool
) -> list[Fields]:
    tokenizer = caller.tokenizer
    ids = _retokenize(tokenizer, row) if row["token_ids"] is None else row["token_ids"]
    prompt = row["prompt_token_ids"] or prompt_ids(tokenizer, job.recipe.prompt(job.problem))
    scanner = probing.scanner(banks)
    sites = scanner.feed(probing.tokens(tokenizer.pieces(ids), row["entropies"] or (), row["margins"] or ()))
    if not row["finished"]:
        sites += scanner.cut_off()
    trace = probing.Trace(job.tag, prompt, ids)
    return await probing.probe_all(caller, banks, trace, sites, cached=generated)


def _retokenize(tokenizer: ChatTokenizer, row: dict[str, Any]) -> list[int]:
    ids = tokenizer.encode(row["text"] or "")
    if abs(len(ids) - row["tokens"]) > max(8, RETOKENIZED_WITHIN * row["tokens"]):
        raise Unusable(
            f"it was recorded as {row['tokens']:,} tokens, but its text is {len(ids):,} on this tokenizer"
        )
    return ids[: row["tokens"]]
