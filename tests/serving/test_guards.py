"""Bad input, limits and keys."""

import asyncio
import json
import socket
from contextlib import suppress

import httpx2
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families
from serving.rig import (
    AGREE,
    ASK,
    SHORT,
    TOOLS,
    Reasoner,
    ToolTokenizer,
    config_for,
    endpoint,
    until,
    whole,
    write_rule,
)
from support.scripted import SMOLLM2, configured

import unsettled
from unsettled.early_exit.certification.rule_file import Certificate
from unsettled.early_exit.live import journal
from unsettled.early_exit.live.chat import NEUTRAL, Refusal, read_chat
from unsettled.errors import InputError
from unsettled.store.store import Store

pytestmark = pytest.mark.anyio
CERTIFICATE = Certificate(1.0, 0.95, "pooled", "dev", 400, 10, 0.2, 0.3)


def plain(client):
    return httpx2.AsyncClient(base_url=str(client.base_url).removesuffix("v1/"), trust_env=False)


@pytest.mark.parametrize(
    ("grid", "words", "cause"),
    [
        (AGREE, ["model=qwen3-8b"], f"is for {SMOLLM2}, and the selected model is Qwen/Qwen3-8B"),
        (AGREE, ["serve.host=0.0.0.0"], "needs a key"),
        (AGREE, ["engine=endpoint"], "engine.server=vllm"),
        (AGREE, ["serve.keep_text=true"], "set serve.shadow or serve.audit"),
        ({"family": "thinkbrake", "threshold": 1}, [], "needs end_of_thinking"),
        ({"family": "thinkbrake", "threshold": 1}, ["serve.ending=probe"], "reads no answer"),
        ({"family": "repeated_and_sure", "floor": 0, "threshold": 1}, [], "family must be one of"),
    ],
)
def test_what_cannot_be_served_is_refused_before_anything_loads(grid, words, cause, cli, tmp_path):
    finished = cli("serve", write_rule(tmp_path, grid), *words)
    assert finished.code == 2 and cause in finished.err and not (tmp_path / "store").exists()


def test_a_taken_port_an_empty_key_and_no_traffic_are_named(cli, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        finished = cli("serve", write_rule(tmp_path, AGREE), f"serve.port={taken.getsockname()[1]}")
    assert finished.code == 2 and "cannot listen" in finished.err
    assert "holds no served traffic" in cli("gather").err
    monkeypatch.setenv("UNSETTLED_API_KEY", "")
    assert "must hold a key" in cli("serve", write_rule(tmp_path, AGREE)).err


@pytest.mark.parametrize(
    ("certificate", "ending", "said"),
    [
        (CERTIFICATE, None, "under 1 pp"),
        (CERTIFICATE, "readout", "other ending"),
        (None, None, "NOT certified"),
    ],
)
async def test_it_says_whether_the_rule_is_certified(certificate, ending, said, tmp_path, caplog):
    caplog.set_level("INFO", "unsettled")
    path = write_rule(tmp_path, AGREE, certificate=certificate)
    async with endpoint(config_for(tmp_path, Reasoner(), ending=ending), path) as client:
        (card,) = (await client.models.list()).data
        assert await client.models.retrieve(SMOLLM2) == card
    assert (card.id, card.certified) == (SMOLLM2, said == "under 1 pp") and said in caplog.text


async def test_a_key_guards_all_but_health(tmp_path, monkeypatch):
    monkeypatch.setenv("UNSETTLED_API_KEY", "sesame")
    async with endpoint(config_for(tmp_path, Reasoner()), write_rule(tmp_path, AGREE)) as client:
        with pytest.raises(openai.AuthenticationError):
            await whole(client)
        async with plain(client) as http:
            statuses = [(await http.get(path)).status_code for path in ("health", "metrics", "v1/models")]
        assert statuses == [200, 401, 401]
        assert (await whole(client.with_options(api_key="sesame")))[2] == "stop"


async def test_bad_requests_get_standard_errors_and_never_reach_the_engine(tmp_path, monkeypatch):
    monkeypatch.setattr(ToolTokenizer, "chat_template", "[TOOL_CALLS]")

    def says(content, **more):
        return {"messages": [{"role": "user", "content": content} | more]}

    cases = [
        ({"model": "gpt-5"}, 404, "model_not_found"),
        ({"tools": TOOLS}, 400, "unsupported_parameter"),  # whose calls this model writes in another form
        ({"tools": TOOLS, "tool_choice": "required"}, 400, "unsupported_parameter"),
        ({"tools": [{"function": {}}]}, 400, None),
        (says("", tool_calls=[{"function": {"name": "area", "arguments": "{"}}]), 400, None),
        ({"n": 2}, 400, "unsupported_parameter"),
        ({"logprobs": True}, 400, "unsupported_parameter"),
        ({"top_k": 20}, 400, "unsupported_parameter"),
        ({"chat_template_kwargs": {"style": "terse"}}, 400, "unsupported_parameter"),
        (says([{"type": "image_url", "image_url": {"url": "data:,"}}]), 400, "unsupported_parameter"),
        (says("1", role="narrator"), 400, "unsupported_parameter"),
        (says(7), 400, None),
        ({"messages": []}, 400, None),
        ({"max_tokens": 0}, 400, None),
        ({"temperature": "warm"}, 400, None),
        ({"stop": [""]}, 400, None),
        ({"max_tokens": 8192}, 400, "context_length_exceeded"),
        (says("1" * 9000), 400, "context_length_exceeded"),
        (says("a" * 150_000), 400, "context_length_exceeded"),
        (says("a" * 200_000), 413, "request_too_large"),
    ]
    config = config_for(tmp_path, engine := Reasoner(), max_body_bytes=200_000)
    async with endpoint(config, write_rule(tmp_path, AGREE)) as client, plain(client) as http:
        for fields, status, code in cases:
            reply = await http.post("v1/chat/completions", json=ASK | fields)
            assert (reply.status_code, reply.json()["error"]["code"]) == (status, code), fields

        async def endless():
            for _ in range(30):
                yield b" " * 10_000

        as_json = {"content-type": "application/json"}
        others = [
            await http.post("v1/chat/completions", content=b"[" * 100_000, headers=as_json),
            await http.post("v1/chat/completions", content=endless(), headers=as_json),
            await http.post("v1/chat/completions", content=json.dumps(ASK)),
            await http.post("v1/chat/completions", json=ASK, headers={"host": "elsewhere.invalid"}),
            await http.post("v1/completions", json=ASK),
        ]
    assert [reply.status_code for reply in others] == [400, 413, 415, 403, 404]
    assert all(reply.json()["error"]["message"] for reply in others) and not engine.requests


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | st.just("user"),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(
                ["role", "content", "text", "type", "json_schema", "tool_calls", "function", "x"]
            ),
            inner,
        )
    ),
    max_leaves=8,
)
FIELDS = [
    *NEUTRAL,
    "model",
    "messages",
    "stop",
    "seed",
    "max_tokens",
    "stream_options",
    "chat_template_kwargs",
]


@given(
    st.binary()
    | st.dictionaries(st.sampled_from(FIELDS), JSON, max_size=2)
    | st.builds(dict, messages=st.lists(JSON))
)
def test_any_body_is_read_or_refused(body):
    content = body if isinstance(body, bytes) else json.dumps(ASK | body).encode()
    with suppress(Refusal):
        chat = read_chat(content, SMOLLM2, configured().serve.sampling, True)
        assert chat.messages and all(isinstance(turn["content"], str) for turn in chat.messages)


async def test_overload_is_refused_at_once_and_counted(tmp_path):
    config = config_for(tmp_path, engine := Reasoner(token_s=0.02), max_requests=2)
    async with endpoint(config, write_rule(tmp_path, AGREE)) as client, plain(client) as http:
        admitted = asyncio.gather(whole(client), whole(client))
        await until(lambda: engine.running >= 2)
        with pytest.raises(openai.RateLimitError) as refusal:
            await whole(client)
        assert not admitted.done() and refusal.value.response.headers["retry-after"] == "1"
        usages = [usage for *_, usage in await admitted]
        families = text_string_to_metric_families((await http.get("metrics")).text)
        engine.dead = True
        assert (await http.get("health")).status_code == 503
    value = {(s.name, *sorted(s.labels.values())): s.value for family in families for s in family.samples}
    assert value["unsettled_requests_total", "enforce", "stopped"] == 2
    assert (value["unsettled_refused_total", "429"], value[("unsettled_open_requests",)]) == (1, 0)
    generated = (value["unsettled_tokens_total", "enforce", kind] for kind in ("main", "probe"))
    assert sum(generated) == sum(usage.completion_tokens for usage in usages)


async def test_records_outlast_a_store_that_fails_for_a_while(tmp_path, monkeypatch, caplog):
    def full(*_):
        raise InputError("the disk is full")

    monkeypatch.setattr(journal, "FLUSH_EVERY_S", 0.01)
    config = config_for(tmp_path, Reasoner(SHORT, token_s=0), shadow=True)
    async with endpoint(config, write_rule(tmp_path, AGREE)) as client:
        with monkeypatch.context() as failing:
            failing.setattr(Store, "write", full)
            await whole(client)
            await until(lambda: "the disk is full" in caplog.text)
        await whole(client)
    assert unsettled.sql(config, "FROM served JOIN trajectories USING (trajectory_id)").num_rows == 2
