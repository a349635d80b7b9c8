"""What only real vLLM can show. Its share of the contract is in test_contract.py."""

import asyncio
import os
import signal

import psutil
import pytest
from support.scripted import portable, profile
from support.vllm import OVERRIDES, needs_vllm

from unsettled.cluster import Cluster
from unsettled.config import configure
from unsettled.engines.interface import EngineError, Request
from unsettled.engines.ledger import Tag
from unsettled.engines.pool import run_jobs
from unsettled.errors import InputError

pytestmark = [pytest.mark.vllm, needs_vllm]
TAG = Tag("test", "run", "probe")


async def dense_bank(caller, _):
    encode = caller.tokenizer.encode
    prompt = encode(", ".join(map(str, range(1, 12))))
    trace = (await caller.call(Request(prompt, 192), TAG)).completion.token_ids
    suffix = encode("**Final Answer**\n\n\\[ \\boxed{")
    probes = [Request(prompt + trace[:end] + suffix, 2) for end in (64, 128, 192)]
    replies = await asyncio.gather(*(caller.call(probe, TAG) for probe in probes))
    with pytest.raises(EngineError) as refusal:
        await caller.engine.generate(Request([10**6], 1))
    assert not refusal.value.retryable
    with pytest.raises(InputError, match="would not be raw"):
        await caller.engine.generate(Request(prompt, 1, schema={"type": "integer"}, logprobs=True))
    return len(trace), sum(
        r.completion.usage.input_tokens - r.completion.usage.cached_tokens for r in replies
    )


async def processes(caller, _):
    await caller.call(Request([5, 6], 1), TAG)
    return [os.getpid(), *(child.pid for child in psutil.Process().children(recursive=True))]


def test_probes_reuse_decoded_tokens_and_a_killed_actor_leaves_no_engine_behind(store):
    config = configure(*OVERRIDES)
    with Cluster(config.ray, store) as cluster:

        def run(job):
            (result,) = run_jobs(cluster, config.engine, [profile()], portable(job), [0])
            return result

        length, computed = run(dense_bank)
        assert computed < length == 192

        actor, *children = run(processes)
        engine = [*map(psutil.Process, children)]
        os.kill(actor, signal.SIGKILL)
        assert run(processes)[0] != actor
        assert engine and not [p for p in engine if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
