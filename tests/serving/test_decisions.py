"""Live decisions are replay's, and recorded traffic can be swept."""

import asyncio
import random
from dataclasses import replace

import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from serving.rig import (
    AGREE,
    PLUGINS,
    SCHEDULES,
    SHORT,
    THINKER,
    Reasoner,
    config_for,
    endpoint,
    plain_tokenizer,
    replayed,
    until,
    whole,
    write_rule,
)
from support.scripted import configured, profile

import unsettled
from unsettled.api.workspace import open_store
from unsettled.early_exit import traces
from unsettled.early_exit.certification import rule_file
from unsettled.early_exit.collection import probing
from unsettled.early_exit.collection.banks import BANKS
from unsettled.early_exit.live import journal
from unsettled.early_exit.live.sites import Sites
from unsettled.early_exit.rules.families import families
from unsettled.engines.interface import Completion
from unsettled.engines.tokenizer import ChatTokenizer
from unsettled.store.manifest import Manifest

pytestmark = pytest.mark.anyio

DEER = {"family": "deer", "threshold": 0.88}
RULES = {
    "consensus": AGREE | {"schedule": "every_16", "window_size": 3, "share": 0.6},
    "consensus on events": AGREE | {"schedule": "events"},
    "consensus on late sites": AGREE | {"schedule": "mixed", "window_size": 3},
    "deer": DEER,
    "deer_published": {"family": "deer_published", "threshold": 0.88},
    "code_stop": {"family": "code_stop", "needs_close": False, "threshold": 3},
    "dynasor": {"family": "dynasor", "schedule": "every_8", "window_size": 3},
    "wordings": {"family": "wordings", "schedule": "every_8", "window_size": 1, "min_tokens": 30},
    "budget": {"family": "budget", "schedule": "every_8", "after": 80},
    "thinkbrake": {"family": "thinkbrake", "threshold": 1.5},
    "eat": {"family": "eat", "alpha": 0.5, "threshold": 0.15},
    "similarity": {"family": "similarity", "window_size": 1, "threshold": 0.6},
    "evidence": {"family": "evidence", "schedule": "every_16", "hold_weight": 2, "patience": 50}
    | {"trials": 5, "bonus": 1, "threshold": 4},
    "plug-in": {"family": "repeated_and_sure", "floor": -0.5, "threshold": 2},
    "any": {"family": "any", "members": [DEER, AGREE | {"window_size": 3, "after": 24}]},
    "all": {"family": "all", "members": [DEER | {"threshold": 0.7}, AGREE | {"schedule": "events"}]},
}
# The tokenizer splits "Therefore" after a line break in two, so its site is revealed two tokens late.
PHRASES = [
    "Wait, no. ",
    "So it is 7. ",
    "Therefore we add. ",
    "Check the sum.\n\n",
    "Hmm, π ≈ 3 😀.\n\n",
    "a soap ",
]
REQUESTS = 8


def wandering(question, ending="</think>\n\nIt is \\boxed{7}."):
    chance = random.Random(question)
    return "<think>\n" + "".join(chance.choices(PHRASES, k=chance.randint(4, 24))) + ending


def wavering(prompt, chance):
    return chance.choice(["7", "7", "14/2", "8", ""])


def asks(client, numbers, **fields):
    turns = ([{"role": "user", "content": f"Problem {number}"}] for number in numbers)
    return asyncio.gather(*(whole(client, messages=messages, **fields) for messages in turns))


def test_every_family_is_covered():
    assert {grid["family"] for grid in RULES.values()} == {*families(PLUGINS), "any", "all"}


@pytest.mark.parametrize("name", RULES)
async def test_replay_of_recorded_traffic_decides_as_the_endpoint_did(name, tmp_path):
    path, engine = write_rule(tmp_path, RULES[name]), Reasoner(wandering, wavering, 0.001, 0.03)
    config = config_for(tmp_path, engine, shadow=True, keep_text=True)
    async with endpoint(config, path) as client:
        replies = await asks(client, range(REQUESTS)) + await asks(client, [REQUESTS], max_tokens=40)
    assert [reply[1] for reply in replies[:-1]] == ["It is \\boxed{7}."] * REQUESTS

    expected = replayed(config, rule_file.read(path).rule(PLUGINS))
    query = """SELECT trajectory_id, stop_position, rule_tokens, problem FROM served
               JOIN trajectories USING (trajectory_id) JOIN problems USING (problem_id) ORDER BY problem"""
    rows = unsettled.sql(config, query).to_pylist()
    live = {row["trajectory_id"]: (row["stop_position"], row["rule_tokens"]) for row in rows}
    assert len(live) == REQUESTS + 1 and live == {key: value[:2] for key, value in expected.items()}
    assert len({position for position, _ in live.values()}) > 1

    # Enforced, with thinking that goes on long enough for every probe to come back, it stops at those places.
    thought = {n: wandering(f"<|im_start|>user\nProblem {n}<|im_end|>\n", "") for n in range(REQUESTS)}
    length = {n: len(engine.tokenizer.encode(text)) for n, text in thought.items()}
    stops = {n: expected[row["trajectory_id"]] for n, row in enumerate(rows[:-1])}
    stops = {n: stop for n, stop in stops.items() if stop[0] and stop[0] < length[n] - 2}
    engine = Reasoner(lambda question: wandering(question, "Go on" + " and on" * 3000), wavering, 0.002, 0.03)
    async with endpoint(config_for(tmp_path, engine), path) as client:
        replies = await asks(client, stops)
    assert stops and [(usage.early_exit["stop_position"], content) for _, content, _, usage in replies] == [
        (position, f"**Final Answer**\n\\boxed{{{answer}}}") for position, _, answer in stops.values()
    ]


@given(st.lists(st.sampled_from([*PHRASES, "wait", "ing", "\n\n", "x" * 30])), st.randoms(), st.booleans())
def test_sites_come_in_replays_order_and_whole_positions(phrases, chance, cut_off):
    model, probes = profile(**THINKER), configured().collect.probes
    probes = replace(probes, dense=replace(probes.dense, every=1))
    banks, tokenizer = (
        [kind(probes, model) for kind in BANKS.values()],
        ChatTokenizer(model, plain_tokenizer()),
    )
    ids = tokenizer.encode("".join(phrases))
    scanner = probing.scanner(banks)
    offline = scanner.feed(probing.tokens(tokenizer.pieces(ids), (), ())) + (
        scanner.cut_off() if cut_off else []
    )
    sites, lots, start = Sites(banks, tokenizer), [], 0
    while start < len(ids):
        lots.append(sites.feed(Completion(token_ids=ids[start : (start := start + chance.randint(1, 3))])))
    lots.append(sites.feed(Completion(finish_reason="length" if cut_off else "stop")))
    order = list(BANKS)
    assert [found for lot in lots for found in lot] == sorted(
        offline, key=lambda f: (f[1].position, order.index(f[0]))
    )
    positions = [{site.position for _, site in lot} for lot in lots]
    assert sum(map(len, positions)) == len(set().union(*positions))


async def test_only_the_probes_that_the_rule_takes_are_paid_for(tmp_path):
    engine = Reasoner(SHORT, lambda prompt, chance: str(chance.random()), token_s=0.01)
    grid = AGREE | {"schedule": "every_16", "after": 20}
    async with endpoint(config_for(tmp_path, engine), write_rule(tmp_path, grid)) as client:
        await whole(client)
    main, *probes = engine.requests
    suffix = len(engine.tokenizer.encode(configured().collect.probes.answer.suffix))
    assert [len(probe.prompt) - len(main.prompt) - suffix for probe in probes] == [24, 40]
    assert not main.logprobs


async def test_two_servers_and_a_restart_lose_nothing_and_the_traffic_is_swept(tmp_path, monkeypatch, cli):
    monkeypatch.setattr(journal, "FLUSH_EVERY_S", 0.05)
    path = write_rule(tmp_path, DEER)

    def config():
        return config_for(tmp_path, Reasoner(wandering, wavering, 0), shadow=True, banks=("dense",))

    async with endpoint(config(), path) as first, endpoint(config(), path) as second:
        await asyncio.gather(asks(first, range(8)), asks(second, range(8, 16)))
        await until(lambda: sum(unsettled.gather(config())["trajectories"].to_pylist()) == 16)
        await asyncio.gather(asks(first, [0]), asks(second, [0]))
    async with endpoint(config(), path) as again:
        await asks(again, range(16, 22))
    assert (
        sum(row["trajectories"] for row in cli("gather", "experiment=live", "--format", "json").json()) == 24
    )

    swept = config()
    grids = {"served": DEER, "another": AGREE}
    swept = replace(config_for(tmp_path), rules=replace(swept.rules, schedules=SCHEDULES, grids=grids))
    await asyncio.to_thread(unsettled.sweep, swept)
    by_replay = """SELECT sum(n), sum(stopped), sum(main_tokens + probe_tokens), sum(lost) FROM rule_metrics
                   WHERE rule_id LIKE 'deer%'"""
    by_endpoint = """SELECT count(*), count(stop_position), sum(rule_tokens), count_if(NOT same_answer)
                     FROM served JOIN trajectories USING (trajectory_id) WHERE split <> 'test'"""
    assert unsettled.sql(swept, f"({by_replay}) INTERSECT ({by_endpoint})").num_rows == 1
    assert unsettled.sql(swept, "SELECT DISTINCT rule_id FROM rule_metrics").num_rows == 2


@pytest.mark.parametrize("serve", [{}, {"shadow": True}, {"audit": 1.0}])
async def test_no_prompt_or_reasoning_is_stored_unless_asked(serve, tmp_path):
    config = config_for(tmp_path, Reasoner(SHORT, token_s=0), **serve)
    async with endpoint(config, write_rule(tmp_path, AGREE)) as client:
        await whole(client, messages=[{"role": "user", "content": "my secret"}], user="my name")
    tables = [pq.read_table(path) for path in (tmp_path / "store").rglob("*.parquet")]
    stored = str([table.to_pylist() for table in tables])
    assert "secret" not in stored and "my name" not in stored and "add them" not in stored
    assert all(table["token_ids"].null_count for table in tables if "prompt_token_ids" in table.column_names)
    assert unsettled.sql(config, "FROM trajectories").num_rows == bool(serve)


async def test_an_audit_lets_a_sample_run_to_the_end(tmp_path):
    config = config_for(tmp_path, Reasoner(SHORT, lambda *_: "8", token_s=0), audit=0.5)
    async with endpoint(config, write_rule(tmp_path, AGREE)) as client:
        replies = await asks(client, range(30))
    audited = [content for _, content, _, usage in replies if usage.early_exit["mode"] == "audit"]
    assert 0 < len(audited) < 30 and set(audited) == {"It is \\boxed{7}."}
    rows = unsettled.sql(config, "SELECT stop_position, same_answer FROM served WHERE mode = 'audit'")
    assert rows.to_pylist() == [{"stop_position": 16, "same_answer": False}] * len(audited)


async def test_traffic_never_joins_or_replaces_other_traces(tmp_path):
    config = config_for(tmp_path, Reasoner(SHORT, token_s=0), shadow=True)
    async with endpoint(config, write_rule(tmp_path, AGREE)) as client:
        await whole(client)
    with pytest.raises(unsettled.InputError, match="differs in its banks"):
        async with endpoint(config, write_rule(tmp_path, DEER)):
            pass
    assert unsettled.sql(config, "FROM trajectories").num_rows == 1
    open_store(config).publish(Manifest(traces.STAGE, ()))
    with pytest.raises(unsettled.InputError, match="holds other traces"):
        async with endpoint(config, write_rule(tmp_path, AGREE)):
            pass
