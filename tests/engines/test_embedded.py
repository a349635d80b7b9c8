"""The Transformers engine against the plain forward pass, on tiny models with random weights."""

import asyncio
import math
import random
from contextlib import aclosing
from functools import partial

import numpy as np
import pytest
import torch
from support import plain_model
from support.scripted import SMOLLM2, configured, profile
from transformers import AutoConfig, AutoModelForCausalLM

from unsettled.engines.decoding import TOP_K, entropy
from unsettled.engines.embedded import engine as embedded
from unsettled.engines.embedded.network import ARCHITECTURES
from unsettled.engines.embedded.packing import Span, pack
from unsettled.engines.embedded.sampling import sample
from unsettled.engines.interface import EngineError, Request
from unsettled.engines.tokenizer import load_tokenizer
from unsettled.errors import InputError

VOCABULARY, CONTEXT = 300, 512
TINY = {"vocab_size": VOCABULARY, "hidden_size": 48, "intermediate_size": 32, "head_dim": 16}
TINY |= {"num_hidden_layers": 2, "num_attention_heads": 6, "num_key_value_heads": 2}
TINY |= {"bos_token_id": None, "eos_token_id": None, "pad_token_id": None}
WINDOWS = {"use_sliding_window": True, "sliding_window": 24, "max_window_layers": 1}
LLAMA3 = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 8.0, "original_max_position_embeddings": 64}
FEATURES = {
    "llama": {"rope_parameters": LLAMA3 | {"low_freq_factor": 1.0, "high_freq_factor": 4.0}},
    "mistral": {"sliding_window": 24},
    "qwen2": WINDOWS,
    "qwen3": WINDOWS,
    "qwen3_moe": WINDOWS | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "gpt_oss": {"sliding_window": 24, "num_local_experts": 4, "num_experts_per_tok": 2},  # and sinks, YaRN
}


@pytest.fixture
def tiny(request, tmp_path, monkeypatch):
    """Makes an engine, and the same model as Transformers runs it. No token ends a turn."""
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    monkeypatch.setattr(embedded, "load_tokenizer", lambda _: load_tokenizer(profile()))  # loaded once

    def make(architecture="llama", *overrides, **features):
        torch.manual_seed(0)
        config = AutoConfig.for_model(architecture, **TINY | FEATURES.get(architecture, {}) | features)
        model = AutoModelForCausalLM.from_config(config)
        for name, weights in model.named_parameters():  # large enough for a wrong mask to show
            torch.nn.init.normal_(weights, "norm" in name, 2 if "sinks" in name else 0.2)
        model.save_pretrained(tmp_path)
        settings = configured("engine.dtype=float32", "engine.threads=1", *overrides).engine
        engine = settings.load(profile(id=str(tmp_path), tokenizer=SMOLLM2, context_tokens=CONTEXT))
        engine.scheduler.end_tokens.clear()
        return engine, plain_model.load(tmp_path)

    return make


def branching(count, longest):
    """Requests whose prompts branch off each other, some of them equal."""
    rng, prompts = random.Random(0), [[]]
    for _ in range(count):
        stem = rng.choice(prompts)
        stem = stem[: rng.randint(len(stem) // 2, len(stem))]
        prompts.append([*stem, *rng.choices(range(VOCABULARY), k=rng.choice([1, 5, 150]))][:longest])
    prompts = prompts[1:] + prompts[1:3]
    return [
        Request(p, rng.randint(1, 8), n % 2, seed=n, logprobs=True, watch=7) for n, p in enumerate(prompts)
    ]


async def generate_all(engine, requests):
    return await asyncio.gather(*map(engine.generate, requests))


def assert_plain(model, request, reply, tolerance=1e-3):
    plain = plain_model.logprobs(model, request.prompt, reply.token_ids)
    own = plain[range(len(plain)), reply.token_ids]
    expected = own.tolist() + plain[:, 7].tolist() + [entropy(top) for top in plain.topk(TOP_K)[0].tolist()]
    assert reply.logprobs + reply.watched_logprobs + reply.entropies == pytest.approx(expected, abs=tolerance)
    assert request.temperature or own.tolist() == pytest.approx(plain.amax(-1).tolist(), abs=tolerance)
    assert len(reply.token_ids) == request.max_tokens


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_shared_batches_equal_the_plain_forward_pass(tiny, architecture):
    engine, model = tiny(architecture)
    requests = branching(14, 400)
    for request, reply in zip(requests, asyncio.run(generate_all(engine, requests)), strict=True):
        assert_plain(model, request, reply)


@pytest.mark.parametrize("architecture", ["llama", "qwen2"])
def test_bfloat16_stays_near_it(tiny, architecture):
    engine, model = tiny(architecture, "engine.dtype=bfloat16")
    requests = branching(6, 200)
    for request, reply in zip(requests, asyncio.run(generate_all(engine, requests)), strict=True):
        assert_plain(model, request, reply, tolerance=0.25)


def test_a_small_cache_evicts_and_queues_without_changing_a_reply(tiny):
    engine, model = tiny("llama", "engine.cache_gb=1e-9")
    requests, cache = branching(80, 500), engine.scheduler.cache
    replies = asyncio.run(generate_all(engine, requests + requests[::-1]))
    assert sum(r.usage.input_tokens - r.usage.cached_tokens for r in replies) > 2 * cache.capacity
    for request, reply in list(zip(requests + requests[::-1], replies, strict=True))[::5]:
        assert_plain(model, request, reply)
    engine.scheduler.step()
    assert cache.pinned == 0 and len(cache.free) + len(cache.edge) == cache.capacity


def test_probes_of_a_long_trace_read_it_once():
    trace = np.arange(1, 32_769)
    spans = [Span(np.append(trace[: -64 * row - 1], 40_000 + row), 1, row) for row in range(32)]
    assert sum(block.slots.size for block in pack(spans, None)) < 1.01 * len(trace)


def test_a_probe_does_not_wait_for_trajectories_that_fill_the_cache(tiny):
    engine, _ = tiny("llama", "engine.cache_gb=1e-9")

    async def check():
        trajectories = [asyncio.create_task(engine.generate(Request([n], CONTEXT - 1))) for n in range(5)]
        await asyncio.sleep(0)
        await engine.generate(Request([0, 9], 4))
        assert not any(task.done() for task in trajectories)
        for task in trajectories:
            task.cancel()
        await asyncio.wait(trajectories)
        await engine.close()

    asyncio.run(check())
    assert not engine.scheduler.busy and engine.scheduler.cache.pinned == 0


def test_a_failed_step_fails_its_requests_and_spoils_no_later_one(tiny):
    engine, model = tiny()
    (request, *_) = branching(3, 50)

    async def check():
        async with aclosing(engine.stream(Request(request.prompt, 100))) as pieces:
            await anext(pieces)
            engine.scheduler.network.memory[..., 1:60, :] = math.nan
            with pytest.raises(EngineError, match="not a number") as failure:
                [piece async for piece in pieces]
        assert failure.value.retryable
        assert_plain(model, request, await engine.generate(request))
        with pytest.raises(EngineError, match="outside the vocabulary"):
            await engine.generate(Request([VOCABULARY], 1))

    asyncio.run(check())


@pytest.mark.parametrize(
    ("architecture", "features", "message"),
    [("gemma", {}, "Use engine=vllm"), ("qwen3", {"max_position_embeddings": 64}, "Lower context_tokens")],
)
def test_a_model_that_would_run_wrongly_is_refused(tiny, architecture, features, message):
    with pytest.raises(InputError, match=message):
        tiny(architecture, **features)


def test_samples_follow_the_tempered_nucleus_and_are_scored_raw():
    raw, places, draws = torch.tensor([0.4, 0.3, 0.2, 0.1]), [3, 299, 256, 40], 4000
    logits = torch.full((draws, VOCABULARY), -torch.inf)
    logits[:, places] = raw.log()
    requests = [Request([0], 1, 0.5, 0.9, seed, logprobs=True) for seed in range(draws)]
    tokens = sample(logits, requests, [0] * draws, [None] * draws)
    shares = [sum(token.id == place for token in tokens) / draws for place in places]
    assert shares[:3] == pytest.approx([16 / 29, 9 / 29, 4 / 29], abs=0.025) and shares[3] == 0
    assert {round(math.exp(token.logprob), 4) for token in tokens} == {0.4, 0.3, 0.2}
