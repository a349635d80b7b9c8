-- Where a ledger does not say that a run was abandoned, it was if it lacks its judge's verdict, or if one
-- of its calls never succeeded. A vote survives the loss of a voter. Attempts count from 0 or from 1.
CREATE OR REPLACE TEMP TABLE cost_protocols AS
SELECT protocol, count(judged) > 0 AS has_judge, bool_or(attempt_0 > 0) AS from_zero
FROM cost_attempts GROUP BY protocol;

CREATE OR REPLACE TEMP VIEW cost_runs AS
SELECT * REPLACE (lost AS abandoned), NOT lost AND NOT paused AS finished
FROM (
    SELECT *,
        if(numbered = calls, calls - if(from_zero, attempt_0, attempt_1), NULL) AS retries,
        coalesce(retries, if(has_outcome, calls - accepted, NULL)) AS extra_calls,
        coalesce(abandoned, CASE
            WHEN has_judge THEN judged IS DISTINCT FROM 1
            ELSE accepted = 0 OR (protocol <> 'vote' AND calls - retries > accepted IS TRUE) END) AS lost
    FROM cost_attempts JOIN cost_protocols USING (protocol));

-- A case costs what all its runs cost, abandoned ones too, for each one that finished.
CREATE OR REPLACE TEMP TABLE cost_cases AS
WITH cases AS MATERIALIZED (
    SELECT protocol, case_id,
        if(bool_or(unknown_calls > 0), NULL, sum(cost_usd)) AS total_usd,
        count_if(finished)::INT AS finished,
        min(estimated_single_usd) AS estimated_single_usd,
        if(bool_or(finished), avg(if(finished, correct::INT, NULL)), 0) AS score,
        bool_or(correct IS NOT NULL) AS graded
    FROM cost_runs WHERE NOT paused GROUP BY protocol, case_id
), paired AS (
    SELECT c.*, s.total_usd / greatest(s.finished, 1) AS single_spent_usd,
        s.total_usd / nullif(s.finished, 0) AS measured_single_usd,
        if(s.graded OR c.graded, s.score, NULL) AS single_score,
        if(v.graded OR c.graded, v.score, NULL) AS vote_score,
        c.graded OR s.graded IS TRUE AS has_reference, s.protocol IS NOT NULL AS has_single
    FROM cases c
    LEFT JOIN (FROM cases WHERE protocol = 'single') s USING (case_id)
    LEFT JOIN (FROM cases WHERE protocol = 'vote') v USING (case_id)
)
SELECT protocol, case_id, finished, total_usd, total_usd / nullif(finished, 0) AS cost_usd, measured_single_usd,
    estimated_single_usd, has_single, if(has_reference, score, NULL) AS score, single_score, vote_score,
    total_usd / greatest(finished, 1) - single_spent_usd AS extra_usd
FROM paired;
