"""What every engine promises, checked on the small real model."""

import asyncio
import json
import math
from contextlib import aclosing
from dataclasses import replace

import pytest
from support import plain_model

from unsettled.engines.interface import Completion, EngineError, Request
from unsettled.errors import InputError

STORY = Request([{"role": "user", "content": "Tell a long story about a lighthouse."}], 8)
TRACE = "".join(f"Step {n}: adding {n} gives {n * (n + 1) // 2}. " for n in range(1, 13))
SUFFIX = "**Final Answer**\n\n\\[ \\boxed{"


def contract(*needs):
    """Makes a test of `async def check(engine)`, for each engine with these capabilities."""

    def decorate(check):
        def test(subject):
            capabilities, run = subject
            run(check if all(getattr(capabilities, need) for need in needs) else _refuses_token_ids)

        return test

    return decorate


async def _refuses_token_ids(engine):
    with pytest.raises(InputError, match="does not offer token_ids, logprobs"):
        await engine.generate(Request([1, 2], 1, logprobs=True))


@contract()
async def test_a_reply_ends_with_its_turn_or_its_budget(engine):
    capital = Request([{"role": "user", "content": "What is the capital of France?"}], 40)
    whole, cut = await asyncio.gather(engine.generate(capital), engine.generate(STORY))
    assert (whole.text, whole.finish_reason) == ("The capital of France is Paris.", "stop")
    assert (whole.usage.input_tokens, whole.usage.output_tokens) == (37, 8)  # with the end of the turn
    assert (cut.finish_reason, cut.usage.output_tokens) == ("length", 8)


@contract()
async def test_a_stream_adds_up_to_the_whole_reply(engine):
    async def pieces():
        return [piece async for piece in engine.stream(STORY)]

    streamed, whole = await asyncio.gather(pieces(), engine.generate(STORY))
    joined = Completion.join(streamed)
    assert (joined.text, joined.token_ids, joined.usage.output_tokens) == (whole.text, whole.token_ids, 8)
    assert [piece.finish_reason for piece in streamed] == [None] * (len(streamed) - 1) + ["length"]


@contract()
async def test_a_seed_decides_the_sample_whatever_runs_beside_it(engine):
    hot = replace(STORY, temperature=1.0, top_p=0.95, max_tokens=5)
    batch = await asyncio.gather(*(engine.generate(replace(hot, seed=seed)) for seed in range(4)))
    assert (await engine.generate(replace(hot, seed=2))).text == batch[2].text
    assert len({reply.text for reply in batch}) > 1


@contract()
async def test_a_stop_string_is_left_out_and_a_condition_keeps_its_token(engine):
    text = (await engine.generate(STORY)).text
    stop = text[text.index(" ", 6) - 1 :][:3]  # reaches into two tokens
    stopped, met = await asyncio.gather(
        engine.generate(replace(STORY, stop=(*"@#%^", stop))),  # more than a server takes
        engine.generate(replace(STORY, until=lambda so_far: stop in so_far)),
    )
    assert (stopped.text, stopped.finish_reason) == (text[: text.index(stop)], "stop_string")
    assert met.finish_reason == "stop_string" and stop in met.text and text.startswith(met.text)


@contract("schema")
async def test_a_schema_binds_the_reply(engine):
    fields = {"answer": {"enum": ["red", "blue"]}, "sure": {"type": "boolean"}}
    schema = {"type": "object", "properties": fields, "required": [*fields], "additionalProperties": False}
    reply = await engine.generate(replace(STORY, schema=schema, max_tokens=60))
    value = json.loads(reply.text)
    assert value["answer"] in ("red", "blue") and value["sure"] in (True, False)
    assert reply.finish_reason == "stop"


@contract()
async def test_a_prompt_beyond_the_context_is_refused_not_cut(engine):
    with pytest.raises(EngineError) as failure:
        await engine.generate(Request([{"role": "user", "content": "one two " * 4200}], 8))
    assert (failure.value.outcome, failure.value.retryable) == ("too_long", False)


@contract()
async def test_an_abandoned_stream_leaves_the_engine_working(engine):
    async with aclosing(engine.stream(replace(STORY, max_tokens=4000))) as pieces:
        assert (await anext(pieces)).finish_reason is None
    assert (await engine.generate(replace(STORY, max_tokens=2))).usage.output_tokens == 2


@contract("token_ids")
async def test_token_ids_reach_the_model_as_given(engine):
    ids = engine.tokenizer.chat(STORY.prompt)
    raw, chat = await asyncio.gather(engine.generate(replace(STORY, prompt=ids)), engine.generate(STORY))
    assert raw.usage.input_tokens == len(ids)
    assert raw.token_ids == chat.token_ids and engine.tokenizer.decode(raw.token_ids) == raw.text


@contract("logprobs", "watch")
async def test_log_probabilities_do_not_depend_on_sampling(engine):
    first = replace(STORY, max_tokens=1, logprobs=True)
    greedy = await engine.generate(first)
    (token,), (logprob,) = greedy.token_ids, greedy.logprobs
    narrow = await engine.generate(replace(first, temperature=0.3, top_p=0.01, watch=token))
    assert 0.05 < math.exp(logprob) < 0.9 and 0 < greedy.entropies[0] < 1
    scores = narrow.logprobs + narrow.top_logprobs + narrow.watched_logprobs
    assert scores == pytest.approx([logprob] * 3, abs=1e-3)


@contract("prefix_cache")
async def test_probes_of_a_growing_trajectory_share_its_cache_and_leave_it_unchanged(engine):
    prompt, suffix = engine.tokenizer.encode(TRACE), engine.tokenizer.encode(SUFFIX)
    request = Request(prompt, 12, temperature=0.6, top_p=0.95, seed=3, logprobs=True)
    pieces, probes = [], []
    async for piece in engine.stream(request):
        pieces.append(piece)
        prefix = prompt + Completion.join(pieces).token_ids
        probes.append(asyncio.create_task(engine.generate(Request(prefix + suffix, 3))))
    for probe in await asyncio.gather(*probes):
        assert probe.usage.input_tokens - probe.usage.cached_tokens <= len(suffix) + 32
    probed, alone = Completion.join(pieces), await engine.generate(request)
    assert probed.token_ids == alone.token_ids
    assert probed.logprobs == pytest.approx(alone.logprobs, abs=1e-3)


@contract("prefix_cache")
async def test_greedy_probes_from_the_shared_cache_equal_probes_from_scratch(engine):
    trace, suffix = engine.tokenizer.encode("Add them up. " + TRACE), engine.tokenizer.encode(SUFFIX)
    await engine.generate(Request(trace, 1))
    requests = [Request(trace[:end] + suffix, 3, logprobs=True) for end in (40, 64, 100)]
    probes = await asyncio.gather(*map(engine.generate, requests))

    model = plain_model.load(engine.model.id)
    for request, probe in zip(requests, probes, strict=True):
        scratch = plain_model.logprobs(model, request.prompt, probe.token_ids).max(-1)
        assert probe.usage.cached_tokens >= 32 and probe.token_ids == scratch.indices.tolist()
        assert probe.logprobs == pytest.approx(scratch.values.tolist(), abs=1e-3)
