"""Templates, stop strings and reasoning: what lies between token ids and text."""

import asyncio
import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.scripted import PlainTokenizer, profile, scripted
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

from unsettled.composition import BUILT_IN
from unsettled.engines.caller import CallFailed, open_caller
from unsettled.engines.decoding import Reader, Step, Token, entropy
from unsettled.engines.interface import Completion, Request, Usage
from unsettled.engines.ledger import CALLS, Tag
from unsettled.engines.settings import RetrySettings
from unsettled.engines.tokenizer import ChatTokenizer
from unsettled.errors import InputError

ASK = Request([{"role": "user", "content": "half"}], 40)
TAG = Tag("test", "run", "single")


@pytest.fixture(scope="module")
def tokenizer():
    return ChatTokenizer(profile(), PlainTokenizer())


def converse(model, script, request=ASK):
    """The reply, and the text of each prompt that reached the model."""
    engine, prompts = scripted(script).load(model), []
    engine.tokenizer.backend.add_tokens(["<|end|>"])
    decode = engine.decode
    engine.decode = lambda ids, request: prompts.append(engine.tokenizer.decode(ids)) or decode(ids, request)
    return asyncio.run(engine.generate(request)), prompts


@pytest.mark.parametrize(
    ("template", "adds_bos", "expected"),
    [
        ("<s> a b", True, [1, 40, 41]),
        ("a b", True, [1, 40, 41]),
        ("<s> a b", False, [1, 40, 41]),
        ("a b", False, [40, 41]),
    ],
)
def test_a_model_gets_one_bos_if_it_expects_any(template, adds_bos, expected):
    backend = Tokenizer(models.WordLevel({"?": 0, "<s>": 1, "a": 40, "b": 41}, "?"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    if adds_bos:
        backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    pretrained = PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", chat_template=template)
    tokenizer = ChatTokenizer(profile(), pretrained)
    assert (tokenizer.chat(ASK.prompt), tokenizer.encode("a")) == (expected, [40])


def test_tokens_past_a_stop_string_are_charged_but_not_kept(tokenizer):
    tokens = [Token(token, -0.5) for token in tokenizer.encode("So nine Wait, no")]
    reader = Reader(tokenizer, replace(ASK, stop=(" Wait",), logprobs=True))
    piece = reader.read(Step(tokens, Usage(output_tokens=len(tokens)), "stop"))
    assert (piece.text, len(piece.token_ids), len(piece.logprobs)) == ("So nine", 2, 2)
    assert (piece.usage.output_tokens, piece.finish_reason) == (5, "stop_string")


@given(st.text("ab \\]é∑😀", max_size=30), st.text("ab \\]∑", min_size=1, max_size=3), st.integers(1, 4))
def test_a_reply_does_not_depend_on_how_it_arrives(tokenizer, text, stop, size):
    ids, reader, pieces = tokenizer.encode(text), Reader(tokenizer, replace(ASK, stop=(stop,))), []
    steps = [Step([*map(Token, ids[at : at + size])], Usage()) for at in range(0, len(ids), size)]
    for step in [*steps, Step([], Usage(), "stop")]:
        pieces.append(reader.read(step))
        if pieces[-1].finish_reason:
            break
    reply = Completion.join(pieces)
    assert reply.text == text.partition(stop)[0] and reply.token_ids == ids[: len(reply.token_ids)]
    assert reply.text.startswith(tokenizer.decode(reply.token_ids))
    assert stop in text or reply.token_ids == ids


@given(st.lists(st.integers(100, 260) | st.integers(0, 50_000), max_size=20))
def test_no_token_is_lost_even_if_it_spells_no_character(tokenizer, ids):
    reply = Reader(tokenizer, ASK).read(Step([*map(Token, ids)], Usage(), "length"))
    assert (reply.token_ids, reply.text) == (ids, tokenizer.decode(ids))


def test_entropy_counts_the_remaining_mass_as_one_term():
    assert entropy([math.log(1 / 21)] * 20) == pytest.approx(1)
    assert entropy([0.0, *[-math.inf] * 19]) == 0


def think_then_answer(thought, answer):
    return lambda request, _: thought if request.stop else answer


def test_reasoning_needs_no_opening_tag():
    reply, _ = converse(profile("r1-qwen-7b"), think_then_answer("7 times 8.</think>", "\\boxed{56}"))
    assert (reply.reasoning, reply.text, reply.finish_reason) == ("7 times 8.", "\\boxed{56}", "stop")


@pytest.mark.parametrize("budget", [6, 12, 13])
def test_unfinished_reasoning_is_no_answer_and_no_budget_goes_below_one(budget):
    script = think_then_answer("<think>try 5, no; then try</think>", "6")
    reply, prompts = converse(profile("r1-qwen-7b"), script, replace(ASK, max_tokens=budget))
    assert (reply.text, reply.finish_reason, len(prompts)) == ("", "length", 1)


def test_gpt_oss_is_led_into_its_final_channel():
    thought = "<|channel|>analysis<|message|>Half of 18 is"
    script = think_then_answer(f"{thought}<|end|>", "9")
    reply, prompts = converse(profile("gpt-oss-20b"), script, replace(ASK, max_tokens=60))
    assert prompts[1].endswith(f"{thought}<|end|><|start|>assistant<|channel|>final<|message|>")
    assert reply.text == "9"


def test_a_switch_that_the_model_would_ignore_is_refused():
    with pytest.raises(InputError, match="cannot be switched off"):
        converse(profile("r1-qwen-7b"), think_then_answer("", ""), replace(ASK, thinking=False))


def test_every_profile_closes_thinking_with_its_own_marker():
    names = {path.stem for path in (BUILT_IN / "model").glob("*.yaml")} - {"custom", "smollm2"}
    assert len(names) >= 6
    assert all(model.end_of_thinking in model.close_thinking for model in map(profile, names))


def test_the_time_limit_is_on_silence_and_an_over_long_prompt_is_recorded(store):
    async def script(request, _):
        await asyncio.sleep(request.seed)
        return "word " * 40

    async def check():
        retry = RetrySettings(attempts=2, backoff_s=0, max_backoff_s=0, timeout_s=0.3)
        async with open_caller(scripted(script, token_s=0.015, retry=retry), [profile()], store) as caller:
            assert (await caller.call(ASK, TAG)).latency_ms > 300
            for request in (replace(ASK, seed=60), Request([5] * 8190, 3)):
                with pytest.raises(CallFailed):
                    await caller.call(request, TAG)

    asyncio.run(check())
    rows = store.read_log(CALLS)
    assert rows["outcome"].to_pylist() == ["ok", "timeout", "timeout", "too_long"]
    assert rows["simulated"].to_pylist() == [True] * 4
