"""From priced calls to runs and cases, inside DuckDB. A ledger is never held in Python."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pyarrow as pa

from unsettled.debate import columns, fields
from unsettled.debate.prices import BY_TOKEN, Price, cost_sql, price_of, price_or_tokens
from unsettled.debate.settings import CostSettings, DebateSettings, PriceSettings
from unsettled.debate.usage import open_ledger, sql_list
from unsettled.errors import InputError
from unsettled.grading.grader import Outcome, grade
from unsettled.store.database import literal, scratch

MEMORY_LIMIT_MB = 400  # beyond this DuckDB spills to a temporary folder
MAX_THREADS = 4  # each has buffers of its own within that limit
SAMPLE_CALLS = 2048
MAX_MODELS = 1000
RUNS_SQL, CASES_SQL = (Path(__file__).with_name(name) for name in ("runs.sql", "cases.sql"))

STORED_CALLS = """
SELECT r.case_id, r.run_id, r.protocol, c.role = 'judge' AS is_judge, false AS is_probe, c.round,
    c.attempt, c.outcome = 'ok' AS ok, true AS has_outcome, r.state = 'abandoned' AS abandoned,
    r.state = 'paused' AS paused, c.simulated, c.outcome IN ({unbilled}) IS TRUE AS unbilled, c.model,
    c.input_tokens, c.output_tokens, c.cached_tokens AS read_tokens, c.cache_write_tokens AS write_tokens,
    NULL::BIGINT AS write_1h_tokens, t.opens_run IS TRUE AND c.attempt = 1 AS opens_run,
    epoch_us(c.started_at) / 1e6 AS started_s, c.latency_ms / 1000 AS latency_s,
    r.latency_ms / 1000 AS run_latency_s, r.correct, NULL::VARCHAR AS answer, NULL::VARCHAR AS reference,
    NULL::VARCHAR AS fault
FROM calls c JOIN debate_runs r USING (run_id) LEFT JOIN debate_turns t USING (run_id, role, round)
"""
NOTES = {
    "Turns cut off at debate.max_turn_tokens": (
        "FROM debate_turns WHERE outcome = 'ok' AND finish_reason = 'length'"
    ),
    "Votes that reached debate.max_votes, and so may have cost less than the debate": (
        "FROM debate_turns WHERE protocol = 'vote' AND round = {max_votes}"
    ),
    "Debate calls left out, from other settings or a killed process": (
        "FROM calls ANTI JOIN debate_runs USING (run_id) WHERE study = 'debate'"
    ),
}
ANSWERS = """
CREATE TEMP TABLE cost_answers AS
SELECT protocol, case_id, run_id, any_value(reference) AS reference,
    coalesce(max(answer) FILTER (is_judge AND ok), mode(answer) FILTER (ok), '') AS answer
FROM ({calls}) WHERE answer IS NOT NULL OR reference IS NOT NULL GROUP BY ALL;
UPDATE cost_answers a SET reference = (SELECT max(reference) FROM cost_answers WHERE case_id = a.case_id)
WHERE reference IS NULL
"""


@dataclass(frozen=True)
class Pricing:
    """The three sections of the configuration that a report reads."""

    debate: DebateSettings
    price: PriceSettings
    cost: CostSettings


@dataclass(frozen=True)
class Measured:
    """`database` holds the temporary view `cost_runs` and table `cost_cases`."""

    database: duckdb.DuckDBPyConnection
    pricing: Pricing
    prices: dict[str | None, Price]  # by model, the most called first
    notes: tuple[str, ...]

    @property
    def in_dollars(self) -> bool:
        """If not, the model has no price, and what the tables call dollars are tokens."""
        return BY_TOKEN not in self.prices.values()


def measure_store(database: duckdb.DuckDBPyConnection, pricing: Pricing) -> Measured:
    """The debates of the experiment whose views `database` holds. It needs no price."""
    calls = STORED_CALLS.format(unbilled=sql_list(pricing.cost.unbilled_outcomes))
    prices = _price_runs(database, calls, pricing, price_or_tokens)
    database.execute(CASES_SQL.read_text(encoding="utf-8"))
    counts = {
        note: database.execute(f"SELECT count(*) {rows.format_map(vars(pricing.debate))}").fetchall()[0][0]
        for note, rows in NOTES.items()
    }
    return Measured(database, pricing, prices, tuple(f"{note}: {n:,}." for note, n in counts.items() if n))


@contextmanager
def measure_file(path: Path, pricing: Pricing, grading_timeout_s: float) -> Iterator[Measured]:
    with tempfile.TemporaryDirectory() as spill, scratch() as database:
        database.execute(f"SET temp_directory = {literal(spill)}; SET TimeZone = 'UTC'")
        database.execute(f"SET threads = least(current_setting('threads'), {MAX_THREADS})")
        database.execute(f"SET memory_limit = '{MEMORY_LIMIT_MB}MB'; SET preserve_insertion_order = false")
        try:
            prices, notes = _read(database, path, pricing, grading_timeout_s, checked=False)
        except duckdb.Error:
            columns.check(path, fields.HEADER)
            try:
                prices, notes = _read(database, path, pricing, grading_timeout_s, checked=True)
            except duckdb.Error as error:
                raise InputError(f"cannot read {path}: {str(error).splitlines()[0]}") from error
        if not _any_run(database, "true"):
            raise InputError(f"{path} holds no rows")
        for count, other in (("input", "prompt"), ("output", "completion")):
            if not _any_run(database, f"{count}_tokens IS NOT NULL"):
                raise InputError(
                    f"{path}: no row has an {count} count. Name it {count}_tokens, {other}_tokens or "
                    f"gen_ai.usage.{count}_tokens, by itself or inside usage."
                )
        database.execute(CASES_SQL.read_text(encoding="utf-8"))
        yield Measured(database, pricing, prices, notes)


def _read(
    database: duckdb.DuckDBPyConnection, path: Path, pricing: Pricing, timeout_s: float, checked: bool
) -> tuple[dict[str | None, Price], tuple[str, ...]]:
    """Fill `cost_attempts`. Returns the prices and the reader's notes."""
    ledger = open_ledger(path, pricing.cost, fields.likely, checked)
    prices = _price_runs(database, ledger.calls, pricing, price_of)
    if _any_run(database, "unknown_calls > calls - accepted"):  # perhaps under names not seen at first
        first, ledger = ledger, open_ledger(path, pricing.cost, fields.possible, checked)
        prices = prices if ledger == first else _price_runs(database, ledger.calls, pricing, price_of)
    if _any_run(database, "faulty"):
        raise ledger.first_fault(database)
    if _any_run(database, "ungraded"):
        _grade(database, ledger.calls, timeout_s)
    return prices, ledger.notes


def _any_run(database: duckdb.DuckDBPyConnection, condition: str) -> bool:
    return bool(database.execute(f"SELECT 1 FROM cost_attempts WHERE {condition} LIMIT 1").fetchall())


def _price_runs(
    database: duckdb.DuckDBPyConnection,
    calls: str,
    pricing: Pricing,
    look_up: Callable[[str | None, PriceSettings], Price],
) -> dict[str | None, Price]:
    """Prices go into the query, so the models must be known first. The first rows nearly always name all."""
    prices: dict[str | None, Price] = {}
    for limit in (f"LIMIT {SAMPLE_CALLS}", ""):
        rows = f"SELECT model, input_tokens + output_tokens AS tokens, fault FROM ({calls}) {limit}"
        priced = f"SELECT model FROM ({rows}) WHERE tokens >= 0 AND fault IS NULL"
        models = f"{priced} GROUP BY model ORDER BY count(*) DESC, model"
        names = [name for (name,) in database.execute(f"{models} LIMIT {MAX_MODELS + 1}").fetchall()]
        if len(names) > MAX_MODELS:
            raise InputError(f"the ledger names more than {MAX_MODELS:,} models. Check its model column.")
        prices = {name: look_up(name, pricing.price) for name in names}

        def cost(*tokens: str, prices: dict[str | None, Price] = prices) -> str:
            return cost_sql(prices, "model", "started_s", "input_tokens", *tokens)

        database.execute(
            RUNS_SQL.read_text(encoding="utf-8").format(
                calls=calls,
                billed=cost("output_tokens", "read", "write", "write_1h"),
                cold=cost("output_tokens", "0", "cold_write", "0"),
                single=cost(str(pricing.debate.single_output_tokens), "0", "0", "0"),
            )
        )
        if not _any_run(database, "unpriced AND NOT faulty"):
            break
    return prices


def _grade(database: duckdb.DuckDBPyConnection, calls: str, timeout_s: float) -> None:
    database.execute(ANSWERS.format(calls=calls))
    distinct = "SELECT DISTINCT reference, answer FROM cost_answers WHERE reference IS NOT NULL"
    pairs = database.sql(distinct).to_arrow_table()
    outcomes = grade(list(zip(*pairs.to_pydict().values(), strict=True)), timeout_s)
    database.register(
        "verdicts", pairs.append_column("equal", pa.array(o == Outcome.equal for o in outcomes))
    )
    database.execute("""
        UPDATE cost_attempts r SET correct = equal FROM cost_answers a JOIN verdicts USING (reference, answer)
        WHERE r.correct IS NULL AND r.protocol = a.protocol AND r.case_id = a.case_id
            AND r.run_id IS NOT DISTINCT FROM a.run_id""")
