-- One row per run. measure.py fills in the query of calls and three ways to price one.
CREATE OR REPLACE TEMP MACRO how_many(holds) AS count(if(holds, 1, NULL));  -- count_if adds in 128 bits
CREATE OR REPLACE TEMP TABLE cost_attempts AS
WITH filled AS (
    SELECT *, coalesce(read_tokens, 0) AS read, coalesce(write_tokens, 0) AS write,
        coalesce(write_1h_tokens, 0) AS write_1h, ok AND NOT is_judge AND NOT is_probe AS is_turn,
        input_tokens IS NOT NULL AND output_tokens IS NOT NULL AS known,
        -- A stored run is priced as if it had been alone: its opening calls read nothing that another protocol
        -- left in the cache. Where writes are reported it writes that itself, unless it is a single pass.
        if(protocol = 'single', 0, coalesce(write_tokens + read, 0)) AS cold_write
    FROM ({calls})
), priced AS (SELECT *, {billed} AS usd FROM filled)
SELECT protocol, case_id, run_id,
    count(*)::INT AS calls,
    how_many(ok)::INT AS accepted,
    how_many(known)::INT AS billed_calls,
    how_many(NOT known AND NOT unbilled)::INT AS unknown_calls,
    how_many(attempt = 0)::INT AS attempt_0,
    how_many(attempt = 1)::INT AS attempt_1,
    count(attempt)::INT AS numbered,
    bool_or(has_outcome) AS has_outcome,
    bool_or(abandoned) AS abandoned,
    bool_or(paused) AS paused,
    bool_or(simulated) AS simulated,
    sum(input_tokens)::DOUBLE AS input_tokens,
    sum(output_tokens)::DOUBLE AS output_tokens,
    sum(read_tokens + 0 * input_tokens)::DOUBLE AS read_tokens,
    sum(input_tokens + 0 * read_tokens)::DOUBLE AS readable_tokens,
    if(unknown_calls = calls, NULL, coalesce(sum(usd), 0)) AS spent_usd,
    coalesce(sum(if(opens_run, {cold}, usd)), 0) AS cost_usd,
    min(if(is_turn, {single}, NULL)) AS estimated_single_usd,
    how_many(is_turn)::INT AS turns,
    min(if(is_turn, input_tokens, NULL))::DOUBLE AS prefix_tokens,
    sum(if(is_turn, output_tokens, 0))::DOUBLE AS turn_tokens,
    try_cast(max(if(is_turn, round, NULL)) - min(if(is_turn, round, NULL)) + 1 AS INT) AS rounds,
    max(if(is_judge, ok::TINYINT, NULL)) AS judged,
    max(if(is_judge AND ok, input_tokens, NULL))::DOUBLE AS judge_input_tokens,
    sum(if(is_judge, output_tokens, NULL))::DOUBLE AS judge_output_tokens,
    how_many(is_judge AND known)::INT AS judge_calls,
    coalesce(max(run_latency_s), CASE count(*)
        WHEN count(started_s + latency_s) THEN max(started_s + latency_s) - min(started_s)
        WHEN count(latency_s) THEN sum(latency_s) END) AS latency_s,
    count(started_s) < count(latency_s) AND count(*) > 1 AS latency_is_sum,
    -- The judge's mark if there is one, or else what most of the marked rows say.
    coalesce(bool_or(if(is_judge AND ok, correct, NULL)), avg(correct::INT) > 0.5) AS correct,
    bool_or(known AND usd IS NULL) AS unpriced,
    bool_or(answer IS NOT NULL AND correct IS NULL) AND bool_or(reference IS NOT NULL) AS ungraded,
    bool_or(fault IS NOT NULL) AS faulty
FROM priced GROUP BY protocol, case_id, run_id
