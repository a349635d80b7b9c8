"""From a site to a row of `probes`, and from a whole trajectory to its banks."""

import asyncio
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from unsettled.early_exit.collection.banks import Asked, Bank, Fields, Observed
from unsettled.early_exit.collection.positions import Scanner, Site, Token
from unsettled.engines.caller import Caller
from unsettled.engines.interface import Completion
from unsettled.engines.ledger import Tag
from unsettled.store.identity import derive_seed

PROBES_AT_ONCE = 128  # of one trajectory; each holds a copy of its prefix


@dataclass(frozen=True)
class Trace:
    """A trajectory as its probes see it. A live one may append to `token_ids`."""

    tag: Tag  # of the trajectory's own call; `run_id` is its id
    prompt_token_ids: list[int]
    token_ids: list[int]


def scanner(banks: Sequence[Bank]) -> Scanner:
    return Scanner({bank.name: bank.finder() for bank in banks}, banks[0].model.end_of_thinking)


def margins(completion: Completion) -> list[float]:
    """Empty unless the request watched the end-of-thinking token."""
    return [top - end for top, end in zip(completion.top_logprobs, completion.watched_logprobs, strict=False)]


def tokens(texts: Sequence[str], entropies: Sequence[float], margins: Sequence[float]) -> list[Token]:
    """A signal that was not recorded is an empty list."""
    return list(itertools.starmap(Token, itertools.zip_longest(texts, entropies, margins)))


async def probe(caller: Caller, bank: Bank, trace: Trace, site: Site) -> Fields:
    """One row of `probes`. Raises CallFailed if the engine gives no reply."""
    row: Fields = {
        "trajectory_id": trace.tag.run_id,
        "bank": bank.name,
        "position": site.position,
        "triggers": site.triggers,
        "entropy_drop": site.entropy_drop,
        "entropy_z": site.entropy_z,
        "answer": "",
        "certain": True,
    }
    if isinstance(bank, Observed):
        return row | {"signal": await bank.signal(site), "output_tokens": 0, "prompt_tokens": 0}
    assert isinstance(bank, Asked)
    suffix = caller.tokenizer.encode(bank.suffix(site))
    prompt = trace.prompt_token_ids + trace.token_ids[: site.position] + suffix
    request = bank.request(prompt, derive_seed(trace.tag.run_id, bank.name, site.position))
    reply = await caller.call(request, replace(trace.tag, role="probe", variant=bank.name))
    completion, usage = reply.completion, reply.completion.usage
    return (row | bank.read(completion)) | {
        "output_tokens": len(completion.token_ids) if usage.output_tokens is None else usage.output_tokens,
        "prompt_tokens": len(prompt),
        "cached_tokens": usage.cached_tokens,
        "text": completion.text,
        "token_ids": completion.token_ids,
        "logprobs": completion.logprobs,
        "finish_reason": completion.finish_reason,
        "latency_ms": reply.latency_ms,
    }


async def probe_all(
    caller: Caller, banks: Sequence[Bank], trace: Trace, sites: Sequence[tuple[str, Site]], cached: bool
) -> list[Fields]:
    """All probes together, ordered by position. `cached`: the engine has just generated the trace."""
    by_name, room = {bank.name: bank for bank in banks}, asyncio.Semaphore(PROBES_AT_ONCE)

    async def bounded(name: str, site: Site) -> Fields:
        async with room:
            return await probe(caller, by_name[name], trace, site)

    waiting = sorted(sites, key=lambda found: (isinstance(by_name[found[0]], Asked), found[1].position))
    # The longest prefix goes first and alone, so that it fills the cache for the others.
    rows = [await bounded(*waiting.pop())] if waiting and not cached else []
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(bounded(*found)) for found in waiting]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return sorted(rows + [task.result() for task in tasks], key=lambda row: row["position"])
