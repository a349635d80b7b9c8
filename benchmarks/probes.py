"""The dense bank of one 2,048-token trace, and plain generation, on the small model.

Times are CPU-seconds on one thread. Where vLLM is installed, its computed tokens are counted instead:
tests/engines/vllm.sh python -m benchmarks probes
"""

import asyncio
import time
from collections.abc import Awaitable, Iterator
from importlib.util import find_spec
from typing import Any

from benchmarks.harness import Figure, best_of
from unsettled.config import Config, configure
from unsettled.early_exit.collection.banks import Dense
from unsettled.engines.interface import Request

TRACE_TOKENS = 2048
DECODED_TOKENS = 256  # of the trace on vLLM, whose CPU build would take minutes over all of it
SAMPLE = slice(1, None, 4)  # of the probes that are timed from scratch; their prefixes are a little short
BATCH, NEW_TOKENS = 32, 32
QUESTION = [{"role": "user", "content": "What is the sum of the first 200 positive integers?"}]
STEPS = [f"Adding {n} to the sum gives {n * (n + 1) // 2}.\n" for n in range(1, 201)]
VLLM = ("engine=vllm", "engine.device=cpu", "engine.block_size=32", "+engine.arguments.enforce_eager=true")


def measure() -> Iterator[Figure]:
    vllm = find_spec("vllm")
    config = configure("experiment=custom", "model=smollm2", *(VLLM if vllm else ["engine.threads=1"]))

    async def figures() -> list[Figure]:
        engine = config.engine.load(*config.models.values())
        try:
            if vllm:
                return [await computed_tokens(engine, config)]
            return [*await bank_times(engine, config), await generation(engine)]
        finally:
            await engine.close()

    yield from asyncio.run(figures())


def dense_bank(engine: Any, config: Config, prompt: list[int], trace: list[int]) -> list[Request]:
    probes = config.collect.probes
    bank, suffix = Dense(probes, engine.model), engine.tokenizer.encode(probes.answer.suffix)
    ends = range(probes.dense.every, len(trace) + 1, probes.dense.every)
    return [bank.request(prompt + trace[:end] + suffix, seed=end) for end in ends]


async def bank_times(engine: Any, config: Config) -> list[Figure]:
    prompt, trace = engine.tokenizer.chat(QUESTION), engine.tokenizer.encode("".join(STEPS))[:TRACE_TOKENS]
    probes = dense_bank(engine, config, prompt, trace)

    async def cache_only(tokens: list[int]) -> None:
        await asyncio.sleep(0.05)  # until the engine is idle
        engine.scheduler.reset()
        await engine.generate(Request(tokens, 1))

    await cache_only(prompt + trace)
    together = await cpu_s(asyncio.gather(*map(engine.generate, probes)))
    await cache_only(prompt + trace)
    in_turn = sum([await cpu_s(engine.generate(probe)) for probe in probes])
    fresh = []
    for probe in probes[SAMPLE]:
        await cache_only([0])
        fresh.append(await cpu_s(engine.generate(probe)))
    name = f"Dense bank: {len(probes)} probes of a {len(trace):,}-token trace"
    scratch = f"the same engine, one fresh request per probe (scaled from {len(fresh)} evenly spaced probes)"
    return [
        Figure(name, together, sum(fresh) * SAMPLE.step, "CPU-s", scratch, "at least 10 times less"),
        Figure(name, together, in_turn, "CPU-s", "one probe at a time, warm cache", "at least 2 times less"),
    ]


async def generation(engine: Any) -> Figure:
    import torch
    from transformers import AutoModelForCausalLM

    questions = [
        f"{n} hens lay {n % 7 + 2} eggs a day each. Explain at length." for n in range(10, 10 + BATCH)
    ]
    prompts = [engine.tokenizer.chat([{"role": "user", "content": question}]) for question in questions]
    requests = [Request(prompt, NEW_TOKENS, 0.6, 0.95, seed) for seed, prompt in enumerate(prompts)]
    ours = await cpu_s(replies := asyncio.gather(*map(engine.generate, requests)))
    generated = sum(reply.usage.output_tokens for reply in replies.result())

    torch.set_num_threads(1)
    model = AutoModelForCausalLM.from_pretrained(engine.model.id, dtype=engine.scheduler.network.dtype)
    ids = torch.tensor(prompts)
    sampling = {"do_sample": True, "temperature": 0.6, "top_p": 0.95, "top_k": 0}
    lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
    plain = best_of(
        1,
        lambda: model.generate(ids, attention_mask=torch.ones_like(ids), **sampling, **lengths),
        time.process_time,
    )
    return Figure(
        f"Sampling {NEW_TOKENS} tokens for {BATCH} prompts",
        1000 * ours / generated,
        1000 * plain / (BATCH * NEW_TOKENS),
        "CPU-ms a token",
        "Transformers' `generate`, one batch",
        "at least 2 times less",
    )


async def computed_tokens(engine: Any, config: Config) -> Figure:
    """The trace's end is generated, so the last probes depend on the cache of decoded tokens."""
    prompt = engine.tokenizer.chat(QUESTION)
    trace = engine.tokenizer.encode("".join(STEPS))[: TRACE_TOKENS - DECODED_TOKENS]
    trace += (await engine.generate(Request(prompt + trace, DECODED_TOKENS))).token_ids
    replies = await asyncio.gather(*map(engine.generate, dense_bank(engine, config, prompt, trace)))
    asked = sum(reply.usage.input_tokens for reply in replies)
    computed = asked - sum(reply.usage.cached_tokens for reply in replies)
    name = f"Prompt tokens that vLLM computes for a dense bank that asks for {asked:,}"
    return Figure(name, computed, len(trace), "tokens", "the trajectory's length", "fewer")


async def cpu_s(work: Awaitable[object]) -> float:
    started = time.process_time()
    await work
    return time.process_time() - started
