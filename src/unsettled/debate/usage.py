"""Per-call rows from OpenAI, Anthropic, vLLM, OpenTelemetry or Inspect AI, as one SQL query.

In the result `input_tokens` includes cache reads and writes, and a count that is not reported is null.
Reasoning tokens are part of the output in every one of these formats, and are not added again.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import duckdb

from unsettled.debate import columns
from unsettled.debate.columns import Field, Tree
from unsettled.debate.settings import MAX_SECONDS, MAX_TOKENS, MAX_TURNS, CostSettings
from unsettled.errors import InputError
from unsettled.store.database import literal

OTEL = "gen_ai.usage."
# The first name of each is the documented one. A dot is a nested object or a dot in a flat name.
LABELS = {
    "run": ("run_id", "run", "trace_id", "gen_ai.conversation.id"),
    "case": ("case_id", "case"),
    "protocol": ("protocol", "arm", "variant"),
    "role": ("role", "gen_ai.agent.name"),
    "round": ("round",),
    "attempt": ("attempt", "attempt_number"),
    "outcome": ("outcome", "status"),
    "model": ("model", "gen_ai.response.model", "gen_ai.request.model"),
    "started": ("started_at", "start_time", "timestamp"),
    "latency_ms": ("latency_ms", "duration_ms"),
    "latency_s": ("latency_s", "duration_s"),
    "correct": ("correct",),
    "answer": ("answer",),
    "reference": ("reference",),
}
COUNTS = {
    "prompt": ("prompt_tokens", f"{OTEL}input_tokens", f"{OTEL}prompt_tokens"),  # these include the cache
    "input": ("input_tokens",),  # this may or may not: the name of the cache's counts tells
    "output": ("output_tokens", "completion_tokens", f"{OTEL}output_tokens", f"{OTEL}completion_tokens"),
    "read_within": (
        "prompt_tokens_details.cached_tokens",
        "input_tokens_details.cached_tokens",
        f"{OTEL}cache_read.input_tokens",
        "prompt_cache_hit_tokens",
    ),
    "write_within": (
        "prompt_tokens_details.cache_write_tokens",
        "prompt_tokens_details.created_cache_tokens",
        "input_tokens_details.cache_write_tokens",
        f"{OTEL}cache_creation.input_tokens",
        f"{OTEL}cache_write.input_tokens",
    ),
    "read_beside": ("cache_read_input_tokens", "input_tokens_cache_read"),
    "write_beside": ("cache_creation_input_tokens", "input_tokens_cache_write"),
    "read_unclear": ("cached_tokens", "cache_read_tokens", "cached_input_tokens"),
    "write_unclear": ("cache_write_tokens", "cache_creation_tokens"),
    "write_1h": ("cache_creation.ephemeral_1h_input_tokens",),
}
NAMES = {key: [columns.field_name([name]) for name in names] for key, names in (LABELS | COUNTS).items()}
HEADER = [[*LABELS["run"], *LABELS["case"]]]

SINGLE = "single([ _-]?pass)?|baseline"
SUCCESS = (
    r"ok|success(ful)?|succeeded|completed?|done|valid|accepted|true|2\d\d|unset|status_code_(ok|unset)"
    "|stop|end_turn|stop_sequence|length|max_tokens|tool_calls|tool_use"
)
FAILURE = (
    r"error|fail|invalid|malformed|empty|time[d _-]*out|limit|overload|unavailable|abandon|cancel|abort|"
)
FAILURE += r"refus|reject|retr|filter|incomplete|too_long|^false$|^[45]\d\d"
BLANK = "('', 'null', 'NULL', 'None', 'NaN', 'nan', 'NA', 'N/A', 'n/a')"
OUR_LEDGER = {"call_id", "study", "simulated"}  # an export of `calls`, whose input includes the cache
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

    def unreadable(self, error: duckdb.Error) -> InputError:
        return columns.unreadable(self.path, HEADER, error)


def open_ledger(path: Path, settings: CostSettings) -> LedgerFile:
    wanted = {name for names in NAMES.values() for name in names} | {"latency", "duration", *OUR_LEDGER}
    scan = columns.scan(path, HEADER, wanted, _usual())
    found = {key: [f for name in names for f in scan.fields.get(name, ())] for key, names in NAMES.items()}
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
            {_unix_s("started_cell")} AS started_s,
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
            CASE WHEN outcome IS NULL OR outcome = 'ok' OR regexp_full_match(outcome, {literal(SUCCESS)}) THEN true
                WHEN regexp_matches(outcome, {literal(FAILURE)}) THEN false END AS ok
        FROM parsed)
    SELECT
        coalesce(case_id, run_id) AS case_id,
        run_id,
        CASE WHEN named_protocol IS NOT NULL
            THEN if(regexp_full_match(named_protocol, '{SINGLE}'), 'single', named_protocol)
            WHEN regexp_full_match(role, '{SINGLE}') THEN 'single'
            WHEN role IN ('vote', 'voter') THEN 'vote' ELSE 'debate' END AS protocol,
        coalesce(contains(role, 'judge'), false) AS is_judge,
        round, attempt, ok,
        outcome IS NOT NULL AS has_outcome,
        if(contains(outcome, 'abandon'), true, NULL) AS abandoned, false AS paused, false AS simulated,
        coalesce(outcome IN ({unbilled}), false) AS unbilled,
        {_text("model_cell")} AS model,
        input_tokens, output AS output_tokens, read AS read_tokens, write AS write_tokens,
        write_1h AS write_1h_tokens,
        false AS opens_run,
        started_s, coalesce(latency_ms / 1000, latency_s) AS latency_s, NULL::DOUBLE AS run_latency_s,
        correct, {_text("answer_cell")} AS answer, {_text("reference_cell")} AS reference,
        CASE
            WHEN run_id IS NULL AND case_id IS NULL THEN 'the row has neither run_id nor case_id'
            {bad_numbers}
            WHEN cache > 0 AND inclusive IS NULL AND coalesce(prompt, input) IS NOT NULL THEN
                'the field names do not tell whether the input count includes the cached tokens. Set '
                || '{SETTING}=true if it does, as at OpenAI, or false if it does not, as at Anthropic.'
            WHEN cache > input_tokens THEN
                'more tokens are cached than the input holds. If the input count leaves them out, set '
                || '{SETTING}=false.'
            WHEN write_1h > coalesce(write, 0) THEN 'the hour-long cache writes exceed all cache writes'
            WHEN ok IS NULL THEN 'the outcome ' || left(outcome, 40) || ' is not known. Write ok, or a failure '
                || 'such as error, invalid, timeout, rate_limited or abandoned.'
            WHEN started_s IS NULL AND {_text("started_cell")} IS NOT NULL THEN
                'the time ' || left(started_cell::VARCHAR, 40) || ' is neither ISO 8601 nor Unix time'
            WHEN correct IS NULL AND {_text("correct_cell")} IS NOT NULL THEN 'correct must be true or false'
        END AS fault
    FROM cached"""
    unitless = [name for name in ("latency", "duration") if name in scan.fields]
    notes = [
        f"The field {name} has no unit and was not read. Name it latency_ms or latency_s."
        for name in unitless
    ]
    return LedgerFile(path, calls, tuple(notes))


def sql_list(words: Iterable[str]) -> str:
    return ", ".join(literal(word.lower()) for word in words) or "NULL"


def _usual() -> Tree:
    """Fields that a JSON file may use only after its first rows: each provider's, and the documented labels."""
    usage: Tree = {}
    flat: Tree = dict.fromkeys(names[0] for names in LABELS.values())
    for name in (name for names in COUNTS.values() for name in names):
        outer, _, inner = name.partition(".")
        if name.startswith(OTEL):
            flat[name] = None
        elif inner:
            usage.setdefault(outer, {})[inner] = None
        else:
            usage[name] = None
    return flat | usage | {"usage": usage}


def _first(fields: Iterable[Field]) -> str:
    """The first of the fields that a row fills. Numbers in a Parquet file stay numbers."""
    match list(fields):
        case []:
            return "NULL::VARCHAR"
        case [field]:
            return field.sql
        case several:
            return f"coalesce({', '.join(f.sql if f.is_text else f'{f.sql}::VARCHAR' for f in several)})"


def _text(cell: str) -> str:
    text = f"{cell}::VARCHAR"
    return f"if({text} > '!' AND NOT suffix({text}, ' '), {text}, nullif(trim({text}), ''))"


def _unix_s(cell: str) -> str:
    """ISO 8601, in UTC unless it says otherwise, or Unix time in seconds, milli-, micro- or nanoseconds."""
    number = f"try_cast({cell}::VARCHAR AS DOUBLE)"
    unit = f"CASE WHEN {number} > 1e17 THEN 1e9 WHEN {number} > 1e14 THEN 1e6 WHEN {number} > 1e11 THEN 1e3 ELSE 1 END"
    return (
        f"CASE WHEN {number} BETWEEN 0 AND 1e19 THEN {number} / {unit} "
        f"WHEN regexp_matches({cell}::VARCHAR, '^ *\\d{{4}}') THEN epoch(try_cast({cell}::VARCHAR AS TIMESTAMPTZ)) END"
    )


def _bad_number(key: str, fields: list[Field], limit: int) -> str:
    whole = not key.startswith("latency")
    fine = f'"{key}" BETWEEN 0 AND {limit}' + (f' AND "{key}" = floor("{key}")' if whole else "")
    label = " ".join(f"WHEN {key}_cell IS NOT NULL THEN {literal(field.label)}" for field in fields[:1])
    name = f"CASE {label} END" if len(fields) == 1 else literal(f"the {key.partition('_')[0]} figure")
    kind = "a whole number" if whole else "a number"
    return (
        f"WHEN {key}_cell IS NOT NULL AND NOT coalesce({fine}, trim({key}_cell::VARCHAR) IN {BLANK}) "
        f"THEN {name} || ' is ' || left({key}_cell::VARCHAR, 40) "
        f"|| '. Give {kind} from 0 to {limit}, without separators, or leave it empty.'"
    )
