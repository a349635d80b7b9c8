-- Rules beside each other, under other weights, and on other scopes.

CREATE OR REPLACE VIEW headline_figures AS
SELECT scope, role, gate, family, rule_intervals.* EXCLUDE (scope)
FROM diagnosed_rules JOIN rule_intervals USING (rule_id)
WHERE headline;

CREATE OR REPLACE VIEW rule_weighting AS
WITH pooled AS (
    SELECT rule_id, scope, sum(COLUMNS('^(n|.*correct|lost|stopped|.*_tokens)$'))::BIGINT
    FROM environment_metrics GROUP BY ALL
)
SELECT rule_id, scope, n AS trajectories, stopped AS stops, lost, correct - baseline_correct + lost AS rescued,
       drop_pp, net_saving, gross_saving, gross_saving - net_saving AS probe_tax,
       100 * (baseline_correct - correct) / n AS pooled_drop_pp,
       (baseline_tokens - main_tokens - probe_tokens) / greatest(baseline_tokens, 1) AS pooled_net_saving,
       (baseline_tokens - main_tokens) / greatest(baseline_tokens, 1) AS pooled_gross_saving,
       probe_prompt_tokens / greatest(baseline_tokens, 1) AS prefill_ratio
FROM rule_summary JOIN pooled USING (rule_id, scope);

-- The gates, had probes been free or had consensus probed where DEER does.
CREATE OR REPLACE VIEW other_gate_outcomes AS
WITH gross AS (
    SELECT rule_id, scope, exact_mean(drop_pp, 11) AS drop_pp, exact_mean(gross_saving, 11) AS saving,
           count(*) FILTER (gross_saving > 0) / count(*) AS positive_share, sum(n) AS trajectories
    FROM environment_metrics GROUP BY ALL
), figures AS (
    SELECT 'free_probes' AS terms, scope, family, drop_pp, saving, positive_share, trajectories
    FROM gross JOIN rules USING (rule_id)
    UNION ALL
    SELECT 'boundaries', scope, 'consensus', drop_pp, net_saving, positive_share, NULL
    FROM rule_variants WHERE variant = 'boundary'
)
SELECT terms, scope, gate, family, count(*) AS rules,
       count(*) FILTER (drop_pp <= max_drop_pp AND saving >= min_net_saving
                        AND positive_share >= min_positive_share) AS passing
FROM figures JOIN scopes USING (scope) CROSS JOIN gates
WHERE state = 'complete' AND coalesce(figures.trajectories = expected_trajectories, true)
GROUP BY ALL;

-- An arm is a family, or the consensus rules moved to DEER's positions.
CREATE OR REPLACE VIEW arms AS
SELECT family AS arm, rule_summary.* FROM rule_summary JOIN rules USING (rule_id)
UNION ALL BY NAME
SELECT 'consensus_at_boundaries' AS arm, * EXCLUDE (variant, budget_share, baseline_accuracy)
FROM rule_variants WHERE variant = 'boundary';

CREATE OR REPLACE VIEW matched_saving AS
SELECT scope, band / 20 AS min_saving, arm,
       unnest(arg_min(struct_pack(rule_id, drop_pp, net_saving), (drop_pp, -net_saving, rule_id)))
FROM arms JOIN range(1, 20) bands(band) ON net_saving >= band / 20
GROUP BY scope, band, arm;

-- Each arm's best rule within a gate's drop. Probing cost is the difference in what probes take; the other two
-- parts are differences in gross saving, so the three add up to the gap.
CREATE OR REPLACE VIEW gap_split AS
WITH best AS (
    SELECT scope, gate, arm,
           arg_max(struct_pack(net := net_saving, gross := gross_saving), (net_saving, gross_saving)) AS saving
    FROM arms JOIN gates ON drop_pp <= max_drop_pp GROUP BY ALL
), sides AS (
    SELECT scope, gate, any_value(saving) FILTER (arm = 'consensus') AS own,
           any_value(saving) FILTER (arm = 'consensus_at_boundaries') AS moved,
           any_value(saving) FILTER (arm = 'deer') AS deer
    FROM best GROUP BY ALL
)
SELECT scope, gate, own.net AS consensus_saving, moved.net AS boundary_saving, deer.net AS deer_saving,
       deer.net - own.net AS gap, deer.gross - moved.gross AS statistic, moved.gross - own.gross AS positions,
       (own.gross - own.net) - (deer.gross - deer.net) AS probing_cost
FROM sides WHERE own NOT NULL AND deer NOT NULL;

CREATE OR REPLACE VIEW decision_density AS
WITH density AS (
    SELECT scope, family, schedule, median(chances) AS median_chances
    FROM chances JOIN baselines USING (trajectory_id) JOIN coverage USING (model, benchmark, seed, split)
    GROUP BY ALL
), cheapest AS (
    SELECT scope, family, schedule,
           unnest(arg_min(struct_pack(rule_id, drop_pp, net_saving), (drop_pp, -net_saving, rule_id)))
    FROM rule_summary JOIN rules USING (rule_id) WHERE net_saving > 0 GROUP BY scope, family, schedule
)
SELECT d.*, rule_id, drop_pp, net_saving
FROM density d LEFT JOIN cheapest c
ON d.scope = c.scope AND d.family = c.family AND d.schedule IS NOT DISTINCT FROM c.schedule;

-- From each open scope to every other that has a verdict.
CREATE OR REPLACE VIEW transfer AS
WITH judged AS MATERIALIZED (FROM gate_results JOIN (SELECT rule_id, family FROM rules) USING (rule_id))
SELECT a.scope AS from_scope, b.scope AS to_scope, gate, family, count(*) AS rules,
       count(*) FILTER (a.passed) AS passing_from, count(*) FILTER (b.passed) AS passing_to,
       count(*) FILTER (a.passed AND b.passed) AS passing_both,
       nullif(corr(a.drop_pp, b.drop_pp), 'NaN') AS drop_correlation,
       nullif(corr(a.net_saving, b.net_saving), 'NaN') AS saving_correlation,
       avg(b.drop_pp - a.drop_pp) AS drop_shift_pp
FROM judged a JOIN judged b USING (rule_id, gate, family)
WHERE a.scope IN ('train', 'dev', 'train+dev')
  AND (b.scope NOT IN ('train', 'dev', 'train+dev') OR a.scope = 'train' AND b.scope = 'dev')
GROUP BY ALL;
