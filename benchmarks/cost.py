"""`cost report` beside a bare DuckDB scan and group-by of the same ledger, and its growth with the ledger."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Figure, Usage, run_python, watch_python

CALLS = 1_000_000

# Each case has a single pass, six turns and a judge. One call in fifty fails, and its debate is abandoned.
LEDGER = """
SELECT md5(concat(i // 8, k = 0))[:16] AS run_id, concat('case-', i // 8) AS case_id,
    CASE k WHEN 0 THEN 'single' WHEN 7 THEN 'judge' ELSE concat('debater_', 2 - k % 2) END AS role,
    greatest((k + 1) // 2, 1) AS round, 1 AS attempt, if(hash(i) % 50 = 0, 'invalid', 'ok') AS outcome,
    'claude-sonnet-4-5' AS model, TIMESTAMP '2026-01-01' + to_seconds(i // 8 + 4 * k) AS started_at,
    2000 + (hash(i, 1) % 2000)::INT AS latency_ms,
    if(k IN (0, 7), hash(i, 2) % 4 > 0, NULL) AS correct, {usage}
FROM (
    SELECT i, i % 8 AS k, 1000 + (hash(i // 8) % 50000)::INT AS prefix,
        prefix + 1200 * greatest(k - 1, 0) AS input, if(k > 1, prefix, 0) AS cached,
        300 + (hash(i, 3) % 1200)::INT AS output
    FROM range({calls}) numbers(i))
"""
FLAT = "input AS prompt_tokens, output AS completion_tokens, cached AS cached_tokens"
NESTED = """{prompt_tokens: input, completion_tokens: output,
    prompt_tokens_details: {cached_tokens: cached}} AS usage"""
BARE = """
import sys, duckdb
duckdb.sql(f'''
    SELECT run_id, count(*), sum({sys.argv[2]}prompt_tokens), sum({sys.argv[2]}completion_tokens)
    FROM '{sys.argv[1]}' GROUP BY run_id''').fetchall()
"""
REPORT = "-m", "unsettled", "cost", "report"
AGAINST = "a DuckDB scan and group-by, from Python"


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        for form in ("jsonl", "csv", "parquet"):
            path = write_ledger(Path(folder) / f"calls.{form}", CALLS)
            ours, bare = report(path), _best("-c", BARE, path, "" if form == "csv" else "usage.")
            name = f"cost report, a million calls of {form}"
            yield Figure(name, ours.wall_s, bare.wall_s, "s", AGAINST, "at least 1/3")
            peak_mb = watch_python(*REPORT, path)
            yield Figure(f"{name}: memory", peak_mb, 1024, "MB", "the limit", "above 1")
        large = report(write_ledger(path, 10 * CALLS), repeats=1)
        name, against = "cost report, ten million calls of parquet", "a million calls"
        yield Figure(name, large.wall_s, ours.wall_s, "s", against, "at least 1/12")
        yield Figure(f"{name}: memory", watch_python(*REPORT, path), peak_mb, "MB", against, "at least 1/2")


def write_ledger(path: Path, calls: int) -> Path:
    rows = LEDGER.format(calls=calls, usage=FLAT if path.suffix == ".csv" else NESTED)
    run_python("-c", "import sys, duckdb; duckdb.sql(sys.argv[1])", f"COPY ({rows}) TO '{path}'")
    return path


def report(path: Path, repeats: int = 3) -> Usage:
    return _best(*REPORT, path, repeats=repeats)


def _best(*arguments: object, repeats: int = 3) -> Usage:
    return min((run_python(*arguments) for _ in range(repeats)), key=lambda usage: usage.wall_s)
