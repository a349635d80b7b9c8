-- Mean tokens that a finished debate reads and writes in each round. The judge's round follows the last.
-- A call's prefix is the least that a debater of its run read; the rest of its input is the transcript.
CREATE OR REPLACE VIEW debate_terms AS
WITH accepted AS (
    SELECT r.protocol, c.run_id, c.round, c.role = 'judge' AS is_judge, c.input_tokens, c.cached_tokens,
        c.output_tokens,
        least(c.input_tokens, min(c.input_tokens) FILTER (c.role <> 'judge') OVER (PARTITION BY c.run_id)) AS prefix
    FROM calls c JOIN debate_runs r USING (run_id)
    WHERE r.state = 'finished' AND r.protocol NOT IN ('single', 'vote') AND c.outcome = 'ok'
        AND c.input_tokens IS NOT NULL
), rounds AS (
    SELECT protocol, run_id, round, is_judge, count(*) AS calls, sum(prefix) AS prefix,
        sum(input_tokens - prefix) AS transcript, sum(cached_tokens) AS cached, sum(output_tokens) AS output
    FROM accepted GROUP BY ALL
)
SELECT protocol, round, is_judge, avg(calls) AS calls, avg(prefix) AS prefix_tokens,
    avg(transcript) AS transcript_tokens, avg(cached) AS cached_tokens, avg(output) AS output_tokens
FROM rounds GROUP BY ALL ORDER BY protocol, round;
