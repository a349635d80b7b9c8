-- Which scopes can carry a verdict.
CREATE OR REPLACE VIEW scopes AS
WITH baseline AS (
    SELECT model, benchmark, seed, split, max(baseline_correct) AS baseline_correct
    FROM rule_metrics GROUP BY ALL
), environment AS (
    SELECT scope, sum(problems) AS problems, sum(trajectories) AS trajectories,
           coalesce(sum(baseline_correct), 0) AS baseline_correct,
           -- With no rule replayed on some of its trajectories, their baseline is unknown, not 0.
           bool_or(trajectories > 0 AND baseline_correct IS NULL) AS unprobed
    FROM coverage LEFT JOIN baseline USING (model, benchmark, seed, split)
    GROUP BY scope, model, benchmark, seed
)
SELECT scope,
       CASE WHEN sum(trajectories) = 0 THEN 'absent'
            WHEN bool_or(trajectories <> problems) THEN 'incomplete'
            WHEN bool_or(unprobed) THEN 'unprobed'
            WHEN sum(baseline_correct) < (SELECT max(min_baseline_correct) FROM gates) THEN 'too_little_evidence'
            ELSE 'complete' END AS state,
       count(*) AS environments,
       sum(problems)::BIGINT AS expected_trajectories,
       sum(trajectories)::BIGINT AS trajectories,
       CASE WHEN NOT bool_or(unprobed) THEN sum(baseline_correct)::BIGINT END AS baseline_correct,
       CASE WHEN bool_and(trajectories = problems AND NOT unprobed)
            THEN round(avg(baseline_correct / problems), 11) END AS baseline_accuracy
FROM environment GROUP BY scope;

-- A macro, because DuckDB holds in memory a CTE over Arrow files that is read twice.
CREATE OR REPLACE MACRO scoped_metrics(two_splits) AS TABLE
SELECT scope, rule_metrics.* FROM rule_metrics JOIN coverage USING (model, benchmark, seed, split)
WHERE (scope = 'train+dev') = two_splits;

-- Sum first, divide after. Only the scope train+dev has two splits of one environment to add up.
CREATE OR REPLACE VIEW environment_metrics AS
WITH summed AS (
    SELECT * EXCLUDE (split) FROM scoped_metrics(false)
    UNION ALL BY NAME
    SELECT scope, rule_id, model, benchmark, seed,
           sum(COLUMNS(* EXCLUDE (scope, rule_id, model, benchmark, seed, split)))::BIGINT
    FROM scoped_metrics(true) GROUP BY ALL
)
SELECT *,
       100 * (baseline_correct - correct) / n AS drop_pp,
       (baseline_tokens - main_tokens - probe_tokens) / greatest(baseline_tokens, 1) AS net_saving,
       (baseline_tokens - main_tokens) / greatest(baseline_tokens, 1) AS gross_saving
FROM summed;

-- A mean that does not depend on the order of its terms, rounded so that a value that is exactly on a
-- gate's limit compares equal to it.
CREATE OR REPLACE MACRO exact_mean(x, digits) AS round(sum((x * 1e13)::BIGINT) / count(x) / 1e13, digits);

-- A rule appears for a scope only if it was replayed on every trajectory that the scope should have.
CREATE OR REPLACE VIEW rule_summary AS
SELECT rule_id, scope,
       exact_mean(drop_pp, 11) AS drop_pp,
       exact_mean(net_saving, 11) AS net_saving,
       exact_mean(gross_saving, 11) AS gross_saving,
       count(*) FILTER (net_saving > 0) / count(*) AS positive_share
FROM environment_metrics JOIN (SELECT scope, sum(problems) AS expected FROM coverage GROUP BY scope) USING (scope)
GROUP BY rule_id, scope, expected
HAVING sum(n) = expected;

CREATE OR REPLACE VIEW gate_results AS
SELECT rule_id, scope, gate,
       drop_pp <= max_drop_pp AND net_saving >= min_net_saving AND positive_share >= min_positive_share AS passed,
       drop_pp, net_saving, positive_share,
       greatest(drop_pp - max_drop_pp, 0) AS excess_drop_pp,
       greatest(min_net_saving - net_saving, 0) AS missing_saving,
       greatest(min_positive_share - positive_share, 0) AS missing_share
FROM rule_summary JOIN scopes USING (scope) CROSS JOIN gates
WHERE state = 'complete';

-- Per family: the best rule that passes or, if none does, the one that misses by the fewest points in all.
CREATE OR REPLACE VIEW gate_outcomes AS
SELECT scope, gate, family, count(*) AS rules, count(*) FILTER (passed) AS passing,
       unnest(arg_min(
           struct_pack(rule_id, drop_pp, net_saving, positive_share, excess_drop_pp, missing_saving, missing_share),
           (excess_drop_pp + 100 * (missing_saving + missing_share), -net_saving, drop_pp, rule_id)
       ))
FROM gate_results JOIN rules USING (rule_id)
GROUP BY scope, gate, family;

-- What `seal` would select: the highest saving, then the smaller drop, then the rule id.
CREATE OR REPLACE VIEW candidates AS
SELECT gate, arg_min(rule_id, (-net_saving, drop_pp, rule_id)) AS rule_id
FROM gate_results JOIN gates USING (gate)
WHERE passed AND scope = select_on AND drop_pp <= round(max_drop_pp - margin_pp, 11)
GROUP BY gate;
