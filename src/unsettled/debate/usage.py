"""Per-call rows from OpenAI, Anthropic, vLLM, OpenTelemetry or Inspect AI, as one SQL query.

In the result `input_tokens` includes cache reads and writes, and a count that is not reported is null.
Reasoning tokens are part of the output in every one of these formats, and are not added again.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import duckdb

from unsettled.debate import columns
from unsettled.debate.columns import Field, Late
from unsettled.debate.fields import COUNTS, HEADER, LABELS, NAMES, find
from unsettled.debate.settings import MAX_SECONDS, MAX_TOKENS, MAX_TURNS, CostSettings
from unsettled.errors import InputError
from unsettled.store.database import literal
from unsettled.store.records import TOTAL, TOTAL_FAULT

SINGLE = "('single', 'single_pass', 'single-pass', 'single pass', 'singlepass', 'baseline')"
SUCCESS = (
    r"ok|success(ful)?|succeeded|completed?|done|valid|accepted|true|2\d\d|unset|status_code_(ok|unset)"
    "|stop|end_turn|stop_sequence|length|max_tokens|tool_calls|tool_use"
)
FAILURE = (
    r"error|fail|invalid|malformed|empty|time[d _-]*out|limit|overload|unavailable|abandon|cancel|abort"
    r"|refus|reject|retr|filter|incomplete|too_long|^false$|^[45]\d\d"
)
BLANK = "('', 'null', 'NULL', 'None', 'NaN', 'nan', 'NA', 'N/A', 'n/a')"
OUR_LEDGER = {"call_id", "study", "simulated"}  # an export of `calls`, whose input includes the cache
UNITLESS = ("latency", "duration")
SETTING = "cost.input_includes_cached"


@dataclass(frozen=True)
class LedgerFile:
    path: Path
    calls: str  # SQL: the columns that `measure` reads, and `fault`, which says what is wrong with a row
    notes: tuple[str, ...]

    def first_fault(self, database: duckdb.DuckDBPyConnection) -> InputError:
        database.execute("SET preserve_insertion_order = true")
        numbered = f"SELECT row_number() OVER () AS row, fault FROM ({self.calls})"
        ((row, fault),) = database.execute(f"FROM ({numbered}) WHERE fault IS NOT NULL LIMIT 1").fetchall()
        return InputError(f"{columns.place_of(self.path, HEADER, row)}: {fault}")


def open_ledger(path: Path, settings: CostSettings, late: Late, checked: bool) -> LedgerFile:
    scan = columns.scan(path, HEADER, {*NAMES, *UNITLESS, *OUR_LEDGER}, late, checked)
    found = find(scan.fields)
    cells = ", ".join(f"{_first(fields)} AS {key}_cell" for key, fields in found.items())
    limits = dict.fromkeys(COUNTS, MAX_TOKENS) | {"round": MAX_TURNS, "attempt": MAX_TURNS}
    limits |= {"latency_ms": MAX_SECONDS * 1000, "latency_s": MAX_SECONDS}
    numbers = ", ".join(f'try_cast({key}_cell AS DOUBLE) AS "{key}_raw"' for key in limits)
    clean = ", ".join(f'if(isnan({key}_raw), NULL, {key}_raw) AS "{key}"' for key in limits)
    bad_numbers = " ".join(_bad_number(key, found[key], limit) for key, limit in limits.items() if found[key])
    unbilled = sql_list(settings.unbilled_outcomes)
    told = "NULL" if settings.input_includes_cached is None else settings.input_includes_cached
    calls = f"""
    WITH cells AS (SELECT {cells} FROM ({scan.rows})),
    numbers AS (SELECT *, {numbers} FROM cells),
    parsed AS (
        SELECT *, {clean},
            {_text("run_cell")} AS run_id, {_text("case_cell")} AS case_id,
            lower({_text("role_cell")}) AS role, lower({_text("protocol_cell")}) AS named_protocol,
            lower({_text("outcome_cell")}) AS outcome,
            {_unix_s("started_cell", found["started"])} AS started_s,
            {_unix_s("ended_cell", found["ended"])} AS ended_s,
            CASE WHEN correct_cell IS NOT NULL THEN coalesce(
                try_cast({_text("correct_cell")} AS BOOLEAN),
                CASE try_cast(correct_cell AS DOUBLE) WHEN 1 THEN true WHEN 0 THEN false END) END AS correct
        FROM numbers),
    cached AS (
        SELECT *,
            coalesce(read_within, read_beside, read_unclear) AS read,
            coalesce(write_within, write_beside, write_unclear) AS write,
            coalesce({told}, CASE
                WHEN coalesce(read_within, write_within) IS NOT NULL THEN true
                WHEN coalesce(read_beside, write_beside) IS NOT NULL THEN if(input IS NULL, NULL, false)
                WHEN prompt IS NOT NULL OR {scan.fields.keys() >= OUR_LEDGER} THEN true END) AS inclusive,
            coalesce(read, 0) + coalesce(write, 0) AS cache,
            if(inclusive, coalesce(prompt, input), coalesce(input, prompt) + cache) AS input_tokens,
            CASE WHEN outcome IS NULL OR outcome = 'ok' THEN true
                WHEN regexp_full_match(outcome, {literal(SUCCESS)}) THEN true
                WHEN regexp_matches(outcome, {literal(FAILURE)}) THEN false END AS ok
        FROM parsed)
    SELECT
        coalesce(case_id, run_id) AS case_id,
        run_id,
        CASE WHEN role IN {SINGLE} OR named_protocol IN {SINGLE} THEN 'single'
            WHEN named_protocol IS NOT NULL THEN named_protocol
            WHEN role IN ('vote', 'voter') THEN 'vote' ELSE 'debate' END AS protocol,
        coalesce(contains(role, 'judge'), false) AS is_judge,
        coalesce(contains(role, 'probe'), false) AS is_probe,
        round, attempt, ok,
        outcome IS NOT NULL AS has_outcome,
        if(contains(outcome, 'abandon'), true, NULL) AS abandoned, false AS paused, false AS simulated,
        coalesce(outcome IN ({unbilled}), false) AS unbilled,
        {_text("model_cell")} AS model,
        input_tokens, output AS output_tokens, read AS read_tokens, write AS write_tokens,
        write_1h AS write_1h_tokens,
        false AS opens_run,
        started_s, coalesce(latency_ms / 1000, latency_s, ended_s - started_s) AS latency_s,
        NULL::DOUBLE AS run_latency_s,
        correct, {_text("answer_cell")} AS answer, {_text("reference_cell")} AS reference,
        CASE
            WHEN run_id IS NULL AND case_id IS NULL THEN 'the row has neither run_id nor case_id'
            WHEN if(role IS NULL, run_id SIMILAR TO '{TOTAL}' OR case_id SIMILAR TO '{TOTAL}', false)
                THEN {literal(TOTAL_FAULT)}
            {bad_numbers}
            WHEN cache > 0 AND inclusive IS NULL AND coalesce(prompt, input) IS NOT NULL THEN
                'the field names do not tell whether the input count includes the cached tokens. Set '
                || '{SETTING}=true if it does, as at OpenAI, or false if it does not, as at Anthropic.'
            WHEN cache > input_tokens THEN
                'more tokens are cached than the input holds. If the input count leaves them out, set '
                || '{SETTING}=false.'
            WHEN write_1h > coalesce(write, 0) THEN 'the hour-long cache writes exceed all cache writes'
            WHEN ok IS NULL THEN 'the outcome ' || left(outcome, 40) || ' is not known. Write ok, or a '
                || 'failure such as error, invalid, timeout, rate_limited or abandoned.'
            {_unread("started", "started_s", "neither ISO 8601 nor Unix time")}
            {_unread("ended", "ended_s", "neither ISO 8601 nor Unix time")}
            WHEN ended_s < started_s THEN 'the call ends before it starts'
            {_unread("correct", "correct", "neither true nor false")}
        END AS fault
    FROM cached"""
    notes = [
        f"The field {name} has no unit and was not read. Name it latency_ms or latency_s."
        for name in UNITLESS
        if name in scan.fields
    ]
    return LedgerFile(path, calls, tuple(notes))


def sql_list(words: Iterable[str]) -> str:
    return ", ".join(literal(word.lower()) for word in words) or "NULL"


def _first(fields: list[Field]) -> str:
    """The first of the fields that a row fills. A lone field of a Parquet file keeps its type."""
    if len(fields) == 1:
        return fields[0].sql
    return f"coalesce({', '.join(f'{field.sql}::VARCHAR' for field in fields) or 'NULL::VARCHAR'})"


def _text(cell: str) -> str:
    """Trimming is slow, and seldom needed."""
    text = f"{cell}::VARCHAR"
    return f"if({text} > '!' AND NOT suffix({text}, ' '), {text}, nullif(trim({text}), ''))"


def _unix_s(cell: str, fields: list[Field]) -> str:
    """ISO 8601, in UTC unless it says otherwise, or Unix time in seconds, milli-, micro- or nanoseconds."""
    if [field.is_time for field in fields] == [True]:
        return f"epoch({cell})"
    text = f"trim({cell}::VARCHAR)"
    number = f"try_cast({text} AS DOUBLE)"
    units = " ".join(f"WHEN {number} > 1e{8 + digits} THEN 1e{digits}" for digits in (9, 6, 3))
    return f"""CASE
        WHEN {cell}::VARCHAR LIKE '____-__-%' THEN epoch(try_cast({cell}::VARCHAR AS TIMESTAMPTZ))
        WHEN {number} BETWEEN 0 AND 1e19 THEN {number} / CASE {units} ELSE 1 END
        WHEN regexp_matches({text}, '^\\d{{4}}[-/]') THEN epoch(try_cast({text} AS TIMESTAMPTZ)) END"""


def _unread(key: str, parsed: str, reason: str) -> str:
    text = f"trim({key}_cell::VARCHAR)"
    return (
        f"WHEN if({parsed} IS NULL AND {key}_cell IS NOT NULL, {text} NOT IN {BLANK}, false) "
        f"THEN '{LABELS[key][0]} is ' || left({text}, 40) || ', which is {reason}'"
    )


def _bad_number(key: str, fields: list[Field], limit: int) -> str:
    whole = not key.startswith("latency")
    fine = f'"{key}" BETWEEN 0 AND {limit}' + (f' AND "{key}" = floor("{key}")' if whole else "")
    name = literal(fields[0].label if len(fields) == 1 else (LABELS | COUNTS)[key][0])
    kind = "a whole number" if whole else "a number"
    return (
        f"WHEN {key}_cell IS NOT NULL AND NOT coalesce({fine}, trim({key}_cell::VARCHAR) IN {BLANK}) "
        f"THEN {name} || ' is ' || left({key}_cell::VARCHAR, 40) "
        f"|| '. Give {kind} from 0 to {limit}, without separators, or leave it empty.'"
    )
