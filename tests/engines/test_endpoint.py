"""Endpoints that fail, hang or return nonsense: a right result or a clear error, and a row per attempt."""

import asyncio
import json
import logging
from contextlib import aclosing, suppress
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.mock_server import Answer, MockServer
from support.scripted import configured, profile

from unsettled.config import configure, printable
from unsettled.engines.caller import CallFailed, open_caller
from unsettled.engines.interface import Request
from unsettled.engines.ledger import CALLS, Tag
from unsettled.engines.settings import RetrySettings
from unsettled.errors import InputError

ASK = Request([{"role": "user", "content": "What is 7 times 8?"}], 40, seed=5)
TAG = Tag("test", "run", "judge")
KEY = "sk-test-0123456789"


def endpoint(mock, attempts=4, timeout_s=600, **changes):
    retry = RetrySettings(attempts=attempts, backoff_s=0.01, max_backoff_s=0.01, timeout_s=timeout_s)
    return replace(configured("engine=endpoint").engine, base_url=mock.url, retry=retry, **changes)


@pytest.fixture
def call(store):
    def run(mock, request=ASK, parse=None, model=None, **changes):
        async def once():
            async with open_caller(endpoint(mock, **changes), [model or profile()], store) as caller:
                return await caller.call(request, TAG, parse)

        return asyncio.run(once())

    return run


def ledger(store, *columns):
    return [tuple(row.values()) for row in store.read_log(CALLS).select(columns).to_pylist()]


def raw(value):
    return Answer(raw=json.dumps(value).encode())


def events(*choices):
    return Answer(raw="".join(f"data: {json.dumps({'choices': [c]})}\n\n" for c in choices).encode())


def test_passing_faults_are_retried_with_the_same_seed_and_each_is_recorded(call, store):
    faults = [Answer(status=429), Answer(status=503), Answer(hang=True), Answer("5 6", drop=True)]
    with MockServer([*faults, "It is 56"]) as server:
        reply = call(server, attempts=5, timeout_s=1)
    assert reply.completion.text == "It is 56" and {body["seed"] for body in server.requests} == {5}
    assert ledger(store, "attempt", "outcome", "input_tokens", "cached_tokens", "output_tokens") == [
        (1, "rate_limited", None, None, None),
        (2, "error", None, None, None),
        (3, "timeout", None, None, None),
        (4, "error", None, None, None),
        (5, "ok", 5, None, 3),
    ]
    assert len(set(ledger(store, "call_id", "role"))) == 1


def test_an_invalid_reply_is_charged_and_asked_again_with_another_seed(call, store):
    with MockServer(["no idea", "56"]) as server:
        assert call(server, parse=lambda completion: int(completion.text)).value == 56
    assert server.requests[0]["seed"] != server.requests[1]["seed"]
    assert ledger(store, "outcome", "output_tokens") == [("invalid", 2), ("ok", 1)]


@pytest.mark.parametrize(
    ("answer", "outcomes"),
    [
        (Answer(status=429, headers={"Retry-After": "86400"}), ["rate_limited"] * 2),
        (Answer("This model's maximum context length is 8 tokens", 400), ["too_long"]),
        (Answer("temperature is not supported", 400), ["error"]),
        (Answer(raw=b"<html>Sign in</html>"), ["error"] * 2),
        (Answer(raw=b"[" * 100_000), ["error"] * 2),
        (raw({"choices": [{}]}), ["error"] * 2),
        (raw({"choices": [{"message": {"content": "5"}, "finish_reason": "abort"}]}), ["error"] * 2),
        (Answer("56", usage={"prompt_tokens": 10**30}), ["error"] * 2),
        (Answer("56", usage={"completion_tokens": -1}), ["error"] * 2),
    ],
)
def test_retries_are_bounded_and_a_failure_is_never_a_reply(call, store, answer, outcomes):
    with MockServer([answer]) as server, pytest.raises(CallFailed, match="judge call") as failure:
        call(server, attempts=2)
    assert failure.value.completion is None and len(server.requests) == len(outcomes)
    assert [outcome for (outcome,) in ledger(store, "outcome")] == outcomes


@pytest.mark.parametrize("status", [401, 404, 307])
def test_a_fault_of_the_settings_ends_the_run_at_once(call, status):
    with MockServer(["56"]) as elsewhere:
        answer = Answer(status=status, headers={"Location": f"{elsewhere.url}/chat/completions"})
        with MockServer([answer]) as server, pytest.raises(InputError, match=f"answered {status}"):
            call(server)
    assert (len(server.requests), elsewhere.requests) == (1, [])


@pytest.mark.parametrize("status", [401, 404, 500])
def test_a_key_reaches_its_server_and_nothing_else(call, store, monkeypatch, caplog, status):
    monkeypatch.setenv("TEAM_KEY", KEY)
    caplog.set_level(logging.DEBUG)
    with (
        MockServer([Answer(f"bad key {KEY}", status)]) as server,
        pytest.raises((InputError, CallFailed)) as failure,
    ):
        call(server, api_key_env="TEAM_KEY", attempts=1)
    assert server.authorizations == [f"Bearer {KEY}"]
    config = printable(configured("engine=endpoint", "engine.api_key_env=TEAM_KEY"))
    assert KEY not in f"{failure.value} {store.read_log(CALLS).to_pylist()} {config} {caplog.text}"


def test_a_key_is_not_sent_to_a_server_that_it_was_not_named_for(call, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "TEAM_KEY"):
        monkeypatch.setenv(name, KEY)
    with MockServer(["56"]) as server, MockServer(["56"]) as own:
        call(server)
        call(server, api_key_env="TEAM_KEY", model=profile(base_url=own.url))
    assert server.authorizations == own.authorizations == [None]


@pytest.mark.parametrize("setting", [f"api_key_env={KEY}", f"base_url=http://me:{KEY}@127.0.0.1/v1"])
def test_a_key_pasted_into_the_settings_is_refused_without_being_shown(setting):
    with pytest.raises(InputError) as failure:
        configure("engine=endpoint", f"engine.{setting}")
    assert KEY not in str(failure.value)


def test_a_budget_that_was_not_enforced_is_reported(call, caplog):
    with MockServer([Answer("56", reasoning="hm " * 300, usage={"completion_tokens": 301})]) as server:
        assert call(server).completion.usage.output_tokens == 301
    assert "did not enforce the budget: 40 tokens were allowed and 301" in caplog.text


@pytest.mark.parametrize(
    ("output", "reasoning", "text"),
    [("7 times 8.</think>\\boxed{56}", "7 times 8.", "\\boxed{56}"), ("try 6 " * 30, "try 6 " * 20, "")],
)
def test_reasoning_left_in_the_text_is_no_reply(call, output, reasoning, text):
    with MockServer([output]) as server:
        completion = call(server, model=profile("r1-qwen-7b")).completion
    assert (completion.reasoning, completion.text) == (reasoning.strip(), text)


def test_leaving_a_stream_hangs_up_and_is_recorded(store):
    async def check(server):
        async with open_caller(endpoint(server), [profile()], store) as caller:
            async with aclosing(caller.stream(ASK, TAG)) as pieces:
                await anext(pieces)
            async with asyncio.timeout(10):
                while not server.disconnects:
                    await asyncio.sleep(0.01)

    with MockServer([Answer("word " * 40, token_s=0.1)]) as server:
        asyncio.run(check(server))
    assert ledger(store, "outcome") == [("cancelled",)]


def scored(top):
    return events({"token_ids": [9], "logprobs": {"top_logprobs": [top]}, "finish_reason": "length"})


@pytest.mark.parametrize(
    ("answer", "error", "message"),
    [
        (scored({"token_id:9": 0.0, "token_id:8": -9999.0}), InputError, "not raw"),  # after top-p
        (scored({"token_id:9": 14.2, "token_id:8": 13.8}), InputError, "not raw"),  # logits
        (scored({"token_id:8": -0.5}), CallFailed, "left out the log-probabilities"),
        (scored({"nine": -0.5}), CallFailed, "no usable reply"),
        (events({"token_ids": [9] * 300}), InputError, "did not enforce the budget of 40"),
        (events({"token_ids": [10**6]}), CallFailed, "a token that the tokenizer of .* lacks"),
        (events({"text": "56"}), InputError, "returns no token ids"),
        (events({"token_ids": []}), CallFailed, "ended before the reply did"),
        (events({"token_ids": [], "finish_reason": "abort"}), CallFailed, "ended the request early"),
    ],
)
def test_a_vllm_server_that_would_distort_a_probe_is_refused(call, answer, error, message):
    with MockServer([answer]) as server, pytest.raises(error, match=message):
        call(server, Request([1, 40, 41], 40, logprobs=True), server="vllm", attempts=1)
    assert server.requests[0]["prompt"] == [1, 40, 41]


FIELDS = "choices message delta content reasoning finish_reason stop_reason usage prompt_tokens token_ids"
LEAVES = st.none() | st.integers() | st.floats() | st.sampled_from(["stop", "56", "\ud800", ""])
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(FIELDS.split()), inner),
    max_leaves=6,
)
CHOICES = st.fixed_dictionaries(
    {
        "message": st.fixed_dictionaries({"content": LEAVES}),
        "token_ids": st.lists(st.integers()),
        "finish_reason": st.just("stop") | LEAVES,
    }
)


@pytest.mark.parametrize("kind", ["openai", "vllm"])
def test_any_reply_gives_storable_text_or_a_clear_error(store, kind):
    @settings(max_examples=60, suppress_health_check=[HealthCheck.too_slow])
    @given(CHOICES | VALUES)
    def check(choice):
        server.script = [events(choice) if kind == "vllm" else raw({"choices": [choice]})]
        with suppress(CallFailed, InputError):
            runner.run(caller.call(ASK, TAG)).completion.text.encode()
        runner.run(caller.ledger.flush())

    with MockServer([]) as server, asyncio.Runner() as runner:
        engine = endpoint(server, server=kind, attempts=1)
        opened = open_caller(engine, [profile()], store)
        caller = runner.run(opened.__aenter__())
        check()
        runner.run(opened.__aexit__(None, None, None))
    assert len(ledger(store, "outcome")) == len(server.requests) > 0
