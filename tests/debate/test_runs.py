"""`debate` through Ray: against an endpoint that keeps its own bill, and on the small model."""

import json
import re
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from pytest import approx
from support.mock_server import Answer, MockServer

import unsettled
from unsettled.api.workspace import working
from unsettled.debate import report, tables
from unsettled.debate.notes import notes
from unsettled.errors import InputError

ROOT = Path(__file__).parents[2]
DOCUMENT = "The parties agree. " * 100
ARGUMENT = "I have read every clause with care. Answer: 7"
OUTCOMES = {429: "rate_limited", 504: "timeout", 500: "error"}


class Provider(MockServer):
    """Debaters and judges answer 7, and a model alone answers 8. A case's question is its id.

    `faults` lists what the next requests of a case's role get instead. A word costs what a token does.
    """

    def __init__(self, faults=None):
        super().__init__(self.reply)
        self.faults, self.bill = faults or {}, []

    def reply(self, body):
        prompt = " ".join(message["content"] for message in body["messages"])
        case = re.search(r"Question: (\S+)", prompt)[1]
        role = next(
            (role for role in ("judge", "debater") if f"You are {role}" in prompt.replace("the ", "")), ""
        )
        queue = self.faults.get((case, role))
        answer = queue.pop(0) if queue else Answer(ARGUMENT if role else "Answer: 8")
        outcome = "timeout" if answer.hang else OUTCOMES.get(answer.status, "invalid")
        usd = (3 * len(prompt.split()) + 15 * len(answer.text.split())) / 1e6
        self.bill.append((case, "ok" if "Answer:" in answer.text else outcome, usd * (outcome == "invalid")))
        return answer

    @property
    def usd(self):
        return sum(usd for *_, usd in self.bill)


@pytest.fixture(scope="module")
def study(configured, local_ray, tmp_path_factory):
    def configurations(server, cases, *overrides):
        folder = tmp_path_factory.mktemp("debates")
        rows = [{"case_id": case, "question": case, "document": DOCUMENT, "reference": 7} for case in cases]
        (folder / "cases.json").write_text(json.dumps(rows))
        words = (
            f"storage.root={folder}/store",
            f"debate.cases={folder}/cases.json",
            "experiment.studies=[debate]",
        )
        return lambda **debate: configured(
            *words, *server.overrides, *overrides, debate=debate, price={"input": 3, "output": 15}
        )

    return configurations


def rows(config, query):
    return unsettled.sql(config, query).to_pylist()


def by_protocol(table):
    return {row["protocol"]: row for row in table.to_pylist()}


def state(config):
    return unsettled.status(config)["state"].to_pylist()


@pytest.fixture(scope="module")
def troubled(study):
    """A run under faults, with a copy of what it left, and then the same command again."""
    shrug, limit = Answer("I would rather not say"), Answer(status=429, headers={"Retry-After": "0"})
    faults = {
        ("limited", "debater"): [limit, limit],
        ("slow", "judge"): [Answer(hang=True), Answer(status=504)],
        ("mumbling", "debater"): [Answer("")],
        ("mute", "judge"): [shrug] * 4,
        ("down", "judge"): [Answer(status=500), limit, limit, Answer("try later", status=500)],
    }
    with Provider(faults) as server:
        config = study(server, ["calm", *(case for case, _ in faults)], "engine.retry.timeout_s=3")()
        with working(config):
            first = unsettled.run_debates(config)
            left = {"bill": server.bill[:], "state": state(config)}
            left |= {view: rows(config, f"FROM {view}") for view in ("calls", "debate_runs")}
            yield server, config, first, left, unsettled.run_debates(config)


def test_every_attempt_has_one_ledger_row(troubled):
    _, _, first, left, _ = troubled
    calls = left["calls"]
    assert Counter((c["case_id"], c["outcome"]) for c in calls) == Counter(b[:2] for b in left["bill"])
    assert len({(c["call_id"], c["attempt"]) for c in calls}) == len(calls)
    faults = Counter(c["outcome"] for c in calls if c["outcome"] != "ok")
    assert faults == {"rate_limited": 4, "timeout": 2, "error": 2, "invalid": 5}
    assert all((c["input_tokens"] is None) == (c["outcome"] in OUTCOMES.values()) for c in calls)
    sequential = by_protocol(first)["sequential"]
    assert (sequential["extra_calls_per_run"], sequential["unknown_calls"]) == (approx(11 / 6), 8)


def test_abandoned_runs_are_billed(troubled):
    _, _, first, left, _ = troubled
    lost = {run["run_id"]: run["case_id"] for run in left["debate_runs"] if run["state"] == "abandoned"}
    assert sorted(lost.values()) == ["down", "mute"]
    billed = [c for c in left["calls"] if c["run_id"] in lost and c["input_tokens"]]
    assert len(billed) == 6 + 6 + 4
    row = by_protocol(first)["sequential"]
    usd = sum(3 * c["input_tokens"] + 15 * c["output_tokens"] for c in billed) / 1e6
    assert (row["abandoned_runs"], row["abandoned_usd"]) == (2, approx(usd))
    assert row["multiplier_all_in"] > 1.4 * row["multiplier"]
    assert sum(first["spent_usd"].to_pylist()) == approx(sum(usd for *_, usd in left["bill"]))


def test_a_rerun_restarts_only_what_the_engine_lost(troubled):
    server, config, first, left, second = troubled
    assert "sequential on 1 of 6 cases" in notes(first) and "try later" in notes(first)
    assert {case for case, *_ in server.bill[len(left["bill"]) :]} == {"down"}
    assert (left["state"], state(config)) == (["partial"], ["complete"])
    row = by_protocol(second)["sequential"]
    assert (row["runs"], row["abandoned_runs"]) == (7, 2)
    assert sum(second["spent_usd"].to_pylist()) == approx(server.usd)
    assert row["gain_pp"] == row["gain_over_vote_pp"] == approx(100 * 5 / 6)  # the mute judge counts as wrong


def test_calls_share_a_prefix_and_the_vote_costs_what_the_debate_did(troubled):
    server, config, *_ = troubled
    assert {body["messages"][0]["content"].endswith(DOCUMENT.strip()) for body in server.requests} == {True}
    assert len({body["messages"][0]["content"] for body in server.requests}) == 1
    spent = "SELECT protocol, sum(spent_usd) AS usd FROM debate_turns WHERE case_id = 'calm' GROUP BY ALL"
    usd = {row["protocol"]: row["usd"] for row in rows(config, spent)}
    assert usd["vote"] == approx(usd["sequential"], abs=usd["single"] / 2)
    opening = {row["protocol"]: row for row in rows(config, "FROM debate_terms WHERE round = 1")}
    assert opening["sequential"]["transcript_tokens"] > opening["simultaneous"]["transcript_tokens"] == 0


def test_an_exported_ledger_gives_the_same_bill(troubled, tmp_path):
    _, config, *_, second = troubled
    pq.write_table(unsettled.sql(config, "FROM calls"), tmp_path / "calls.parquet")
    exported = unsettled.cost_report(config, tmp_path / "calls.parquet")
    for name in ("runs", "abandoned_runs", "abandoned_usd", "spent_usd", "multiplier", "extra_calls_per_run"):
        assert exported[name].to_pylist() == approx(second[name].to_pylist()), name


def test_every_column_is_documented(troubled):
    config = troubled[1]
    named = set(re.findall(r"`(\w+)`", "".join(page.read_text() for page in ROOT.glob("docs/debate*.md"))))
    for view in (*(table.name for table in tables.CATALOG.tables), "debate_terms"):
        assert not {view, *unsettled.sql(config, f"FROM {view} LIMIT 0").column_names} - named
    assert not {*report.SCHEMA.names, *unsettled.cost_plan(config).column_names} - named


def test_the_cap_holds_and_a_resumed_run_pays_for_nothing_twice(study):
    with Provider() as server:
        capped = study(server, [f"case{number}" for number in range(8)])
        with working(capped()):
            for cap_usd in (0, 0.02, 0.09, 0.13):  # a case costs about 3 cents
                stopped = unsettled.run_debates(capped(cap_usd=cap_usd))
                assert cap_usd - 0.011 < server.usd <= cap_usd  # within what is held back for one call
                assert f"debate.cap_usd={cap_usd}" in notes(stopped) and state(capped()) == ["partial"]
                assert not any(stopped["abandoned_runs"].to_pylist())
                begun = rows(
                    capped(), "SELECT case_id, count_if(state = 'finished') AS n FROM debate_runs GROUP BY 1"
                )
                assert sum(case["n"] < 4 for case in begun) <= 1  # the money finishes cases
            done = unsettled.run_debates(capped(cap_usd=1))
            assert unsettled.run_debates(capped()) == done
    assert done["cases"].to_pylist() == done["runs"].to_pylist() == [8] * 4
    assert len({body["seed"] for body in server.requests}) == len(server.requests)
    assert sum(done["spent_usd"].to_pylist()) == approx(server.usd)
    assert (state(capped()), state(capped(rounds=2))) == (["complete"], ["stale"])


def test_an_endpoint_that_only_fails_is_an_error_and_draws_on_the_cap(study):
    broken = Answer("out of order", status=500)
    with Provider({("a", role): [broken] * 100 for role in ("", "debater")}) as server:
        capped = study(server, ["a"])
        with working(capped()):
            with pytest.raises(InputError, match=r"500.*out of order"):
                unsettled.run_debates(capped())
            sent = len(server.requests)
            assert "Stopped at" in notes(unsettled.run_debates(capped(cap_usd=0.1)))
    assert len(server.requests) == sent
    assert rows(capped(), "SELECT sum(usd) AS usd FROM debate_assumed_spending")[0]["usd"] > 0.1


def test_the_planner_predicts_a_debate_of_the_small_model(local_ray, cli, tmp_path):
    """The sizes are read off the ledger here, and `cost plan` is given them as a user would."""
    case = json.loads((ROOT / "src/unsettled/debate/quickstart.jsonl").read_text().splitlines()[-1])
    (tmp_path / "case.json").write_text(json.dumps([case]))
    small = f"debate.cases={tmp_path}/case.json", "debate.rounds=2", "debate.max_votes=0", "engine.threads=1"
    reported = {row["protocol"]: row for row in cli("debate", *small, "--format", "json").json()}
    ledger = cli("sql", "FROM calls ORDER BY started_at", "--format", "json").json()
    assert {(call["engine"], call["simulated"]) for call in ledger} == {("transformers", False)}
    for order in ("sequential", "simultaneous"):
        *turns, judge = calls = [c for c in ledger if c["variant"] == order and c["outcome"] == "ok"]
        assert (len(turns), judge["role"]) == (4, "judge")
        sizes = {
            "prefix_tokens": turns[0]["input_tokens"],
            "turn_tokens": sum(turn["output_tokens"] for turn in turns) / 4,
            "judge_output_tokens": judge["output_tokens"],
        }
        words = (f"debate.{name}={size}" for name, size in sizes.items())
        plans = cli("cost", "plan", *small, *words, "--format", "json").json()
        (planned,) = (plan for plan in plans if plan["variant"] == order)
        for name in ("input_tokens", "output_tokens"):
            assert planned[name] == approx(sum(call[name] for call in calls), rel=0.02)
        assert reported[order]["predicted_input_tokens"] == approx(reported[order]["input_tokens"], rel=0.02)
        assert reported[order]["cache_hit_rate"] > 0.5
