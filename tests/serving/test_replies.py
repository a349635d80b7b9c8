"""What a client gets, through the official OpenAI client."""

import asyncio
import json
from itertools import pairwise

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from serving.rig import (
    AGREE,
    ASK,
    LONG,
    SHORT,
    TOOLS,
    Reasoner,
    config_for,
    endpoint,
    streamed,
    until,
    whole,
    write_rule,
)
from support.scripted import profile

import unsettled
from unsettled.early_exit.live.parts import Parts
from unsettled.early_exit.live.tools import ToolCalls
from unsettled.engines.interface import EngineError
from unsettled.grading.extraction import split_reasoning

pytestmark = pytest.mark.anyio
both_ways = pytest.mark.parametrize("ask", [whole, streamed])
STOPPED, OWN = "**Final Answer**\n\\boxed{7}", "It is \\boxed{7}."
READOUT = AGREE | {"ending": "readout"}
MEDIUM = SHORT.replace("again. ", "again. " * 12)
CUTS = st.lists(st.integers(0, 90), max_size=40)


def cut(text, cuts):
    """Its pieces, each with whether it is the last."""
    return [(text[start:end], end is None) for start, end in pairwise([0, *sorted(cuts), None])]


@pytest.fixture
def serve(tmp_path):
    def start(engine, grid=AGREE, **settings):
        return endpoint(config_for(tmp_path, engine, **settings), write_rule(tmp_path, grid))

    return start


@both_ways
@pytest.mark.parametrize("grid", [AGREE, READOUT])
async def test_a_stop_aborts_the_engine_and_charges_everything(ask, grid, serve, tmp_path):
    async with serve(engine := Reasoner(), grid) as client:
        reasoning, content, finish_reason, usage = await ask(client)
        assert engine.running == 0
    assert (content, finish_reason) == (STOPPED, "stop")
    assert LONG.startswith(f"<think>\n{reasoning}") and 50 < len(reasoning) < len(LONG) / 2
    told = usage.early_exit
    assert (told["outcome"], told["stop_position"]) == ("stopped", 16)
    assert usage.completion_tokens == engine.generated == 16 + told["overshoot_tokens"] + told["probe_tokens"]
    assert usage.prompt_tokens == len(engine.requests[0].prompt) == usage.total_tokens - engine.generated
    assert told["probe_prompt_tokens"] == sum(len(request.prompt) for request in engine.requests[1:])
    ledger = "SELECT sum(output_tokens)::INT AS tokens FROM calls WHERE role <> 'check'"
    assert unsettled.sql(config_for(tmp_path), ledger).to_pylist() == [{"tokens": engine.generated}]


@both_ways
async def test_a_request_that_never_stops_keeps_its_own_answer(ask, serve):
    async with serve(Reasoner(SHORT, lambda prompt, chance: str(chance.random()))) as client:
        reasoning, content, finish_reason, usage = await ask(client)
    assert (reasoning.strip(), content) == split_reasoning(SHORT, "</think>")
    assert (finish_reason, usage.early_exit["outcome"]) == ("stop", "completed")
    assert 48 < usage.completion_tokens_details.reasoning_tokens < usage.early_exit["main_tokens"]


@pytest.mark.parametrize("answers", [("3", "11"), ("", "")])
async def test_probes_that_disagree_or_are_empty_do_not_stop(answers, serve):
    engine = Reasoner(SHORT, lambda prompt, _: answers[len(engine.tokenizer.encode(prompt)) // 8 % 2], 0.005)
    async with serve(engine, {"family": "dynasor", "schedule": "every_8", "window_size": 2}) as client:
        _, content, _, usage = await whole(client)
    assert content == OWN and usage.early_exit["probe_tokens"] > 0


async def test_slow_probes_do_not_pause_generation(serve):
    async with serve(engine := Reasoner(SHORT, probe_s=1e6)) as client:
        _, content, _, _ = await asyncio.wait_for(whole(client), 20)
        assert content == OWN and len(engine.requests) > 1 and engine.running == 0


async def test_a_slow_plug_in_holds_up_no_request(serve, monkeypatch):
    grid = {"family": "repeated_and_sure", "floor": -9, "threshold": 1}
    async with serve(Reasoner("Hm. Wait, " + MEDIUM), grid) as client:
        monkeypatch.setenv("HOLD_PLUGIN", "")
        _, content, _, usage = await asyncio.wait_for(whole(client), 20)
        assert content == OWN and usage.early_exit["probe_tokens"] and usage.early_exit["overtaken"]


def failing(prompt, chance):
    raise EngineError("out of memory")


@pytest.mark.parametrize("shadow", [False, True])
@pytest.mark.parametrize(
    ("grid", "answer"),
    [(AGREE, failing), ({"family": "repeated_and_sure", "floor": -9, "threshold": 1}, lambda *_: "boom")],
)
async def test_a_failed_probe_or_plug_in_lets_the_request_complete(grid, answer, shadow, serve, tmp_path):
    async with serve(Reasoner("Hm. Wait, " + MEDIUM, answer), grid, shadow=shadow) as client:
        _, content, finish_reason, _ = await streamed(client)
    assert (content, finish_reason) == (OWN, "stop")
    rows = unsettled.sql(config_for(tmp_path), "SELECT outcome, trajectory_id FROM served").to_pylist()
    assert rows == [{"outcome": "probe_failed", "trajectory_id": None}]


@pytest.mark.parametrize("readout", [failing, lambda *_: "7" * 99])
async def test_after_a_failed_or_unfinished_readout_the_thinking_goes_on(readout, serve):
    engine = Reasoner(MEDIUM, lambda prompt, chance: readout(prompt, chance) if "</think>" in prompt else "7")
    async with serve(engine, READOUT) as client:
        reasoning, content, _, usage = await streamed(client)
    assert (reasoning.strip(), content) == split_reasoning(MEDIUM, "</think>")
    assert usage.completion_tokens == engine.generated and usage.early_exit["stop_position"] == 16


@pytest.mark.parametrize("grid", [AGREE, READOUT])
async def test_max_tokens_bounds_the_reply(grid, serve):
    async with serve(engine := Reasoner(token_s=0.01), grid) as client:
        limits = [1, 2, 8, 16, 17, 20, 24, 28, 30, 32, 36, 200]
        replies = await asyncio.gather(*(whole(client, max_tokens=limit) for limit in limits))
    for limit, (reasoning, content, finish_reason, _) in zip(limits, replies, strict=True):
        assert len(engine.tokenizer.encode(reasoning) + engine.tokenizer.encode(content)) <= limit
        assert (content, finish_reason) in {("", "length"), (STOPPED, "stop")}
    assert (replies[3][2], replies[-1][2]) == ("length", "stop")


async def test_a_spent_budget_goes_straight_to_the_answer(serve):
    async with serve(Reasoner(), {"family": "budget", "schedule": "every_8", "after": 96}) as client:
        _, content, _, usage = await whole(client)
    assert (content, usage.early_exit["stop_position"]) == (STOPPED, 96)


async def test_a_budget_that_was_not_enforced_is_reported(serve):
    budget = {"family": "budget", "schedule": "every_8", "after": 40}
    async with serve(Reasoner(MEDIUM, probe_s=1e6, token_s=0), budget) as client:
        replies = [await whole(client, max_tokens=limit) for limit in (999, 7)]
    assert replies[0][1] == OWN
    assert [usage.early_exit["overtaken"] for *_, usage in replies] == [True, False]


async def test_tools_reach_the_template_and_calls_come_back_with_no_probe(serve):
    call = {"name": "area", "arguments": {"r": list(range(20))}}
    engine = Reasoner(MEDIUM.replace(OWN, f"On it.<tool_call>\n{json.dumps(call)}\n</tool_call>"), token_s=0)
    async with serve(engine) as client:
        chosen = [(await client.chat.completions.create(**ASK, tools=TOOLS)).choices[0]]
        async with client.chat.completions.stream(**ASK, tools=TOOLS) as stream:
            chosen += (await stream.get_final_completion()).choices
        for choice in chosen:
            (made,) = choice.message.tool_calls
            assert (choice.message.content, choice.finish_reason) == ("On it.", "tool_calls")
            assert {"name": made.function.name, "arguments": json.loads(made.function.arguments)} == call
        turns = [
            *ASK["messages"],
            chosen[0].message,
            {"role": "tool", "tool_call_id": "a", "content": "28.3"},
        ]
        _, content, finish_reason, usage = await whole(
            client, messages=turns, tools=TOOLS, tool_choice="none"
        )
        assert (content[-12:], finish_reason, usage.early_exit["mode"]) == ("</tool_call>", "stop", "pass")
    first, _, last = engine.prompts
    assert json.dumps(TOOLS) in first and json.dumps(TOOLS) not in last
    assert json.dumps(call) in last and "tool\n28.3" in last


@pytest.mark.parametrize(
    ("output", "shown", "names"),
    [
        ('a < b<tool_call>{"name": "f"}</tool_call>\n<tool_call>{"name": "g"}</tool_call>', "a < b", "fg"),
        ('<tool_call>{"name": "f"}</tool_call><tool_call>{"name": "g", "argu', None, ""),
        ("<tool_call>f(1)</tool_call>", None, ""),
        ("a <b> <tool_ca", None, ""),
    ],
)
@given(cuts=CUTS)
def test_only_whole_calls_leave_the_content_however_it_is_cut(output, shown, names, cuts):
    calls = ToolCalls()
    assert "".join(calls.add(*piece) for piece in cut(output, cuts)) == (shown or output)
    assert [call["function"]["name"] for call in calls.found] == list(names)


async def test_nothing_is_added_to_a_tool_call(serve):
    call = json.dumps({"name": "area", "arguments": {"r": list(range(40))}})
    async with serve(Reasoner(f"<tool_call>{call}</tool_call>"), model={}) as client:
        _, content, _, usage = await whole(client)
    assert content == f"<tool_call>{call}</tool_call>" and usage.early_exit["stop_position"] == 16


async def test_an_answer_that_has_begun_is_not_cut(serve):
    answer = "It is seven, " * 30
    async with serve(Reasoner(f"Easy.</think>{answer}")) as client:
        assert (await streamed(client))[:3] == ("Easy.", answer, "stop")


async def test_a_model_without_thinking_gets_the_answer_appended(serve):
    async with serve(Reasoner("Add them. " * 500), model={}) as client:
        reasoning, content, _, _ = await streamed(client)
    assert not reasoning and content.startswith("Add them.") and content.endswith(f"\n\n{STOPPED}")


async def test_a_readout_closes_thinking_in_the_models_own_way(serve):
    closing = "<|im_end|><|start|>assistant<|channel|>final<|message|>"
    model = {"thinking": "always", "end_of_thinking": "<|im_end|>", "close_thinking": closing}
    engine = Reasoner("<|channel|>analysis<|message|>" + "Half of 18 is " * 300)
    async with serve(engine, model=model, ending="readout") as client:
        reasoning, content, _, _ = await whole(client)
    assert reasoning.startswith("Half of 18") and content == STOPPED
    assert engine.prompts[-1].endswith(closing + "**Final Answer**\n\\boxed{")


async def test_sampling_and_stop_strings_reach_the_engine(serve):
    async with serve(engine := Reasoner(SHORT, lambda *_: "")) as client:
        turns = [{"role": "developer", "content": [{"type": "text", "text": "Be brief."}]}, *ASK["messages"]]
        fields = {"temperature": 0, "top_p": 0.5, "seed": 3, "stop": " is", "max_completion_tokens": 99}
        _, content, finish_reason, _ = await whole(client, messages=turns, n=1, tools=[], **fields)
    sent = engine.requests[0]
    assert (sent.temperature, sent.top_p, sent.seed, sent.max_tokens) == (0, 0.5, 3, 99)
    assert (content, finish_reason) == ("It", "stop") and "system\nBe brief." in engine.prompts[0]


@both_ways
async def test_structured_output_and_thinking_off_are_left_alone(ask, serve):
    schema = {"type": "object", "properties": {"a": {"type": "string"}}}
    engine = Reasoner(text := json.dumps({"a": "seven " * 40}))
    off = {"extra_body": {"chat_template_kwargs": {"enable_thinking": False}}}
    async with serve(engine) as client:
        wanted = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
        replies = [await ask(client, response_format=wanted, **off), await ask(client, **off)]
    assert [(reply[1], reply[3].early_exit["mode"]) for reply in replies] == [(text, "pass")] * 2
    assert [request.schema for request in engine.requests] == [schema, None]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("shadow", [False, True])
async def test_a_client_that_leaves_frees_the_engine(stream, shadow, serve, tmp_path):
    async with serve(engine := Reasoner(probe_s=1e6, token_s=0.01), shadow=shadow, max_requests=1) as client:
        asking = asyncio.create_task((streamed if stream else whole)(client))
        await until(lambda: engine.running > 2)
        asking.cancel()
        await until(lambda: engine.running == 0)
        assert engine.generated < 500
        await asyncio.sleep(0.05)
        await whole(client, max_tokens=1)
    outcomes = unsettled.sql(config_for(tmp_path), "SELECT outcome FROM served ORDER BY started_at")
    assert outcomes["outcome"].to_pylist() == ["cancelled", "completed"]


async def test_an_engine_fault_is_a_standard_error(serve):
    def broken(question):
        raise EngineError("the GPU fell over")

    async with serve(Reasoner(broken)) as client:
        for ask in (whole, streamed):
            with pytest.raises(openai.InternalServerError, match="GPU fell over"):
                await ask(client)


@pytest.mark.parametrize(
    ("name", "output", "expected"),
    [
        ("qwen3-8b", "7 times 8.</think>\\boxed{56}", ("7 times 8.", "\\boxed{56}")),
        ("qwen3-8b", "<think>try 5, no; then try 6", ("try 5, no; then try 6", "")),
        ("qwen3-8b", "\n<think>\na < b </thin\n</think>\n\nSo </think>", ("a < b </thin\n", "So </think>")),
        ("qwen3-8b", "<thi", ("<thi", "")),
        ("smollm2", " <think>a</think>b", ("", " <think>a</think>b")),
        ("gpt-oss-20b", "<|channel|>final<|message|>9", ("", "9")),
        (
            "gpt-oss-20b",
            "<|channel|>analysis<|message|>Half.<|end|><|start|>assistant<|channel|>final<|message|>9",
            ("Half.", "9"),
        ),
    ],
)
@given(cuts=CUTS)
def test_reasoning_and_content_come_apart_however_the_text_is_cut(name, output, expected, cuts):
    parts = Parts(profile(name))
    deltas = [parts.add(*piece) for piece in cut(output, cuts)]
    assert tuple(map("".join, zip(*deltas, strict=True))) == expected
