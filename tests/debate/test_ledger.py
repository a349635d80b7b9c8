"""`cost report` on users' files."""

import csv
import json
import os
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import unsettled
from unsettled.debate.notes import notes
from unsettled.errors import InputError

EXAMPLES = Path(__file__).parents[2] / "examples"
OTEL = "gen_ai.usage."
# One call in each spelling: 1,000 tokens in, of which 600 were read and 300 written, and 50 out.
SPELLINGS = {
    "chat": {
        "prompt_tokens": 1000,
        "prompt_tokens_details": {"cached_tokens": 600, "cache_write_tokens": 300},
        "completion_tokens": 50,
        "completion_tokens_details": {"reasoning_tokens": 40},
    },
    "responses": {
        "input_tokens": 1000,
        "input_tokens_details": {"cached_tokens": 600, "cache_write_tokens": 300},
        "output_tokens": 50,
    },
    "anthropic": {
        "input_tokens": 100,
        "cache_read_input_tokens": 600,
        "cache_creation_input_tokens": 300,
        "output_tokens": 50,
    },
    "vllm": {
        "prompt_tokens": 1000,
        "prompt_tokens_details": {"cached_tokens": 600, "created_cache_tokens": 300},
        "completion_tokens": 50,
    },
    "otel": {
        f"{OTEL}input_tokens": 1000,
        f"{OTEL}cache_read.input_tokens": 600,
        f"{OTEL}cache_creation.input_tokens": 300,
        f"{OTEL}output_tokens": 50,
    },
    "inspect": {
        "input_tokens": 100,
        "input_tokens_cache_read": 600,
        "input_tokens_cache_write": 300,
        "output_tokens": 50,
    },
}
CALL_USD = (100 * 3 + 600 * 0.3 + 300 * 3.75 + 50 * 15) / 1e6
PLAIN = {"run_id": "a", "prompt_tokens": 1000, "completion_tokens": 100}
PLAIN_USD = 0.0045


def flat(row, above=""):
    cells = {}
    for name, value in row.items():
        cells |= flat(value, f"{above}{name}.") if isinstance(value, dict) else {above + name: value}
    return cells


def save(path, rows):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_struct_array(pa.array(rows)), path)
    elif path.suffix == ".csv":
        rows = [flat(row) for row in rows]
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
            writer.writeheader()
            writer.writerows(rows)
    else:
        path.write_text(json.dumps(rows) if path.suffix == ".json" else "\n".join(map(json.dumps, rows)))
    return path


@pytest.fixture(scope="module")
def report(configured, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ledgers")

    def protocols(rows, form="jsonl", price=None, **cost):
        path = rows if isinstance(rows, Path) else save(folder / f"calls.{form}", rows)
        price = {"input": 3, "output": 15} if price is None else price
        table = unsettled.cost_report(configured(price=price, cost=cost), path)
        return {row["protocol"]: row | {"notes": notes(table)} for row in table.to_pylist()}

    return protocols


@pytest.mark.parametrize("form", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_bill(report, spelling, form):
    wrapper = "attributes" if spelling == "otel" else "usage"
    row = report([{"run_id": "a", wrapper: SPELLINGS[spelling]}], form)["debate"]
    assert (row["input_tokens"], row["output_tokens"], row["cache_hit_rate"]) == (1000, 50, 0.6)
    assert row["cost_usd"] == approx(CALL_USD)


@pytest.mark.parametrize("form", ["json", "csv", "parquet"])
def test_providers_mix_in_one_file_and_usage_may_be_text(report, form):
    usages = [usage for name, usage in SPELLINGS.items() if name != "otel"]
    rows = [{"run_id": "a", "usage": usage if form == "json" else json.dumps(usage)} for usage in usages]
    assert report(rows, form)["debate"]["cost_usd"] == approx(5 * CALL_USD)


def test_fields_that_first_appear_late_are_read(report):
    early = [{"run_id": "a", "response": {"usage": {"prompt_tokens": 1000, "completion_tokens": 100}}}] * 3000
    late = {"run_id": "a", "outcome": "invalid", "response": {"usage": SPELLINGS["chat"]}}
    row = report([*early, late])["debate"]
    assert (row["cost_usd"], row["extra_calls_per_run"]) == (approx(3000 * PLAIN_USD + CALL_USD), 1)
    others = [{"run_id": "a", "usage": SPELLINGS["anthropic"]}, {"run_id": "a"} | SPELLINGS["otel"]]
    assert report(early + others)["debate"]["cost_usd"] == approx(3000 * PLAIN_USD + 2 * CALL_USD)


@pytest.mark.parametrize("form", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize("write", ["cache_creation", "cache_write"])
def test_opentelemetry_without_its_prefix_is_not_taken_for_anthropic(report, form, write):
    usage = {name.removeprefix(OTEL): count for name, count in SPELLINGS["otel"].items()}
    usage[f"{write}.input_tokens"] = usage.pop("cache_creation.input_tokens")
    early = [{"run_id": "a", "usage": {"input_tokens": 1000, "output_tokens": 100}}] * 600
    rows = [*early, *({"run_id": "a", "usage": each} for each in (usage, SPELLINGS["anthropic"]))]
    assert report(rows, form)["debate"]["cost_usd"] == approx(600 * PLAIN_USD + 2 * CALL_USD)


@pytest.mark.parametrize("flag", ["ok", "success"])
def test_a_flag_can_stand_for_the_outcome(report, flag):
    rows = [PLAIN | {"run_id": run, "role": "judge", flag: run == "a"} for run in "ab"]
    assert report(rows)["debate"]["abandoned_runs"] == 1


def test_probes_are_billed_but_are_not_turns(report):
    turns = [PLAIN | {"role": role, "round": 1} for role in ("pro", "con", "judge")]
    probe = PLAIN | {"role": "probe", "round": 1, "prompt_tokens": 50, "completion_tokens": 10}
    plain, probed = (report(rows)["debate"] for rows in (turns, [*turns, probe, probe]))
    assert probed["cost_usd"] == approx(3 * PLAIN_USD + 2 * 0.0003)
    assert (probed["debaters"], probed["prefix_tokens"], probed["turn_tokens"]) == (2, 1000, 100)
    assert probed["multiplier"] / plain["multiplier"] == approx(probed["cost_usd"] / plain["cost_usd"])


def test_each_call_takes_its_own_model_and_tier(report):
    calls = [PLAIN | {"model": "claude-sonnet-4-5", "prompt_tokens": 150_000}] * 3000
    calls.append(PLAIN | {"model": "gpt-4o"})
    spent = report(calls, price={"date": "2026-01-01"})["debate"]["spent_usd"]
    assert spent == approx(3000 * 0.4515 + 0.0035)


def test_a_rows_own_fields_outrank_those_of_the_response_inside_it(report):
    response = {"role": "assistant", "usage": SPELLINGS["anthropic"]}
    assert list(report([{"response": response, "run_id": "a", "role": "single"}])) == ["single"]


def test_exported_spans(report):
    def span(start, end, status):
        times = {"start_time": f"2026-03-02T09:00:{start}Z", "end_time": f"2026-03-02T09:00:{end}Z"}
        head = {"context": {"trace_id": "0x1f"}, "status": {"status_code": status}}
        return (
            head | times | {"attributes": SPELLINGS["otel"] | {"gen_ai.request.model": "claude-sonnet-4-5"}}
        )

    row = report([span(10, 12, "ERROR"), span(13, 17, "UNSET")], price={})["debate"]
    assert (row["cost_usd"], row["extra_calls_per_run"]) == (approx(2 * CALL_USD), 1)
    assert row["latency_median_s"] == 7


def test_the_example_against_a_plain_loop(report):
    with (EXAMPLES / "ledger.csv").open() as file:
        calls = list(csv.DictReader(file))
    rates = {"input_tokens": 3, "cache_read_input_tokens": 0.3, "cache_creation_input_tokens": 3.75}
    usd = {call["run_id"]: 0 for call in calls}
    for call in calls:
        usd[call["run_id"]] += sum(int(call[n]) * r for n, r in (rates | {"output_tokens": 15}).items()) / 1e6
    debates, singles = (np.array([usd[f"{kind}{case}"] for case in (1, 2, 3, 5)]) for kind in "ds")
    ratios = debates / singles

    row = report(EXAMPLES / "ledger.csv", price={}, latency_budget_s=1)["debate"]
    spread = [row[f"multiplier_{name}"] for name in ("median", "mean", "p95")]
    assert spread == approx([np.median(ratios), ratios.mean(), np.quantile(ratios, 0.95)])
    assert row["multiplier"] == approx(debates.sum() / singles.sum())
    assert row["multiplier_all_in"] == approx((debates.sum() + usd["d4"]) / singles.sum())
    assert (row["abandoned_runs"], row["abandoned_usd"]) == (1, approx(usd["d4"]))
    assert (row["extra_calls_per_run"], row["over_budget_share"]) == (0.4, 1)
    assert (row["debaters"], row["rounds"], row["baseline"]) == (2, 2, "measured")
    assert row["predicted_input_tokens"] == approx(row["input_tokens"], rel=0.02)


def test_accuracy_is_paired_and_answers_are_graded(report):
    answers = [("1/2", "0.5")] * 5 + [("3", ".5")] * 3 + [("0.5", "7")] + [("1", "2")]
    rows = []
    for case, (alone, judged) in enumerate(answers):
        rows.append(PLAIN | {"run_id": case, "role": "single", "answer": alone, "reference": r"\frac12"})
        rows += [PLAIN | {"run_id": case, "role": "debater"}] * 2
        rows.append(PLAIN | {"run_id": case, "role": "judge", "answer": judged})
    row = report(rows, "csv")["debate"]
    assert (row["accuracy"], row["paired_cases"], row["gain_pp"]) == (0.8, 10, approx(20))
    assert row["gain_low_pp"] < 0 < 20 < row["gain_high_pp"]
    assert row["usd_per_extra_right"] == approx(10 * 2 * PLAIN_USD / 2)
    assert row["cases_needed"] > 1000


@pytest.mark.parametrize("form", ["jsonl", "csv", "parquet"])
def test_missing_usage_is_unknown_never_zero(report, form):
    rows = [PLAIN, {"run_id": "b", "outcome": "rate_limited"}, PLAIN | {"run_id": "b", "prompt_tokens": 9}]
    row = report(rows, form)["debate"]
    assert (row["unknown_calls"], row["unknown_cases"], row["cache_hit_rate"]) == (1, 1, None)
    assert row["cost_usd"] == approx(PLAIN_USD)
    assert "cost.unbilled_outcomes" in row["notes"]
    assert report(rows, form, unbilled_outcomes=["rate_limited"])["debate"]["unknown_cases"] == 0


def test_the_setting_decides_what_the_names_cannot(report):
    rows = [{"run_id": "a", "input_tokens": 1000, "cached_tokens": 600, "output_tokens": 0}]
    with pytest.raises(InputError, match=r"line 1: .*cost\.input_includes_cached"):
        report(rows)
    assert report(rows, input_includes_cached=True)["debate"]["input_tokens"] == 1000
    assert report(rows, input_includes_cached=False)["debate"]["input_tokens"] == 1600


def test_times_with_and_without_a_zone_line_up(report):
    starts = ["2026-01-01 00:00:00", "2026-01-01T02:00:05+02:00", 1767225610, 1767225615000]
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(os.environ, "TZ", "Asia/Tokyo")
        time.tzset()
        row = report([PLAIN | {"started_at": start, "latency_s": 1} for start in starts])["debate"]
    time.tzset()
    assert row["latency_median_s"] == 16


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"prompt_tokens": -5}, "prompt_tokens is -5"),
        ({"completion_tokens": 10**12}, "completion_tokens is 1000000000000"),
        ({"prompt_tokens": "1,200"}, "prompt_tokens is 1,200"),
        ({"cached_tokens": 2000}, "more tokens are cached"),
        ({"outcome": "perhaps"}, "the outcome perhaps"),
        ({"started_at": "01/02/2026"}, "started_at is 01/02/2026"),
        ({"correct": "maybe"}, "correct is maybe"),
        ({"round": "inf"}, "round is inf"),
        ({"run_id": "Grand Total"}, "a row of totals"),
        ({"run_id": None}, "neither run_id nor case_id"),
    ],
)
def test_a_bad_row_is_named_by_its_line(report, change, cause):
    for form, line in (("jsonl", 2), ("csv", 3)):
        with pytest.raises(InputError, match=f"line {line}: .*{cause}"):
            report([PLAIN, PLAIN | change, PLAIN], form)


def test_an_unknown_model_asks_for_a_price(cli, tmp_path):
    finished = cli("cost", "report", save(tmp_path / "calls.jsonl", [PLAIN | {"model": "o'ur-model"}]))
    assert (finished.code, finished.out) == (2, "")
    assert "o'ur-model" in finished.err and "price.input" in finished.err


def test_a_csv_as_a_spreadsheet_saves_it(report, tmp_path):
    header, *lines = (EXAMPLES / "ledger.csv").read_text().replace(",", ";").splitlines()
    header = header.replace("_", " ").title()
    text = "\r\n".join(["Calls in March", "", header, *lines[:9], ";;;", "", header, *lines[9:], ""])
    (path := tmp_path / "it's [my] calls*.CSV").write_bytes(text.encode("utf-8-sig"))
    saved, clean = report(path)["debate"], report(EXAMPLES / "ledger.csv")["debate"]
    assert saved == approx(clean)


def test_a_cell_may_hold_a_line_break(report):
    rows = [PLAIN | {"error": "the server said:\nb,1,1,no"}, PLAIN]
    assert report(rows, "csv")["debate"]["cost_usd"] == approx(2 * PLAIN_USD)
    with pytest.raises(InputError, match="line 5: prompt_tokens is -1"):
        report([*rows, PLAIN | {"prompt_tokens": -1}], "csv")


def test_mixed_line_ends_are_read_and_an_open_quote_swallows_nothing(report, tmp_path):
    path, start = tmp_path / "calls.csv", b"run_id,prompt_tokens,completion_tokens\r\na,1000,100\n"
    path.write_bytes(start + b"a,1000,100\r\n")
    assert report(path)["debate"]["cost_usd"] == approx(2 * PLAIN_USD)
    path.write_bytes(start.replace(b"\r", b"") + b'"a,1000,100\na,1000,100\n')
    with pytest.raises(InputError, match="line 3"):
        report(path)


LABELS = "usage role Role round attempt status started_at latency_ms correct case_id protocol"
NAMES = st.sampled_from(
    [*PLAIN, *SPELLINGS["anthropic"], *LABELS.split(), "prompt_tokens_details", "", 'a"b']
)
CELLS = st.sampled_from(
    [None, True, 0, 1, 7, 1e8, -1, 0.5, 1e308, "", " ", "judge", "single", "error", "{", []]
)
ROWS = st.dictionaries(NAMES, CELLS | st.dictionaries(NAMES, CELLS, max_size=2), max_size=3)


@settings(max_examples=20)
@given(st.lists(ROWS, max_size=4), st.sampled_from(["jsonl", "csv"]))
def test_any_rows_give_a_report_or_a_message(report, rows, form):
    with suppress(InputError):
        protocols = report([PLAIN | row for row in rows], form)
        assert all((row["spent_usd"] or 0) >= 0 for row in protocols.values())


@settings(max_examples=20)
@given(st.sampled_from(["ledger.csv", "ledger.jsonl"]), st.integers(0, 900), st.binary(max_size=4))
def test_any_damage_gives_a_report_or_a_message(report, tmp_path_factory, name, at, noise):
    content = (EXAMPLES / name).read_bytes()
    (path := tmp_path_factory.getbasetemp() / name).write_bytes(content[:at] + noise + content[at + 2 :])
    with suppress(InputError):
        assert report(path)["debate"]["spent_usd"] > 0
