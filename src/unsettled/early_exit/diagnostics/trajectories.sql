-- What happens along a trajectory. Every view starts from `baselines` or `rule_stops`, which have no held-out
-- row before confirmation.

CREATE OR REPLACE MACRO tenth_of(position, tokens) AS least(10 * position // greatest(tokens, 1), 9) + 1;

-- Two spellings of the right answer are one answer. Wrong answers are told apart by their text.
CREATE OR REPLACE MACRO answer_class(answer, correct) AS if(correct, 'right', '=' || nullif(answer, ''));

CREATE OR REPLACE VIEW graded_probes AS
SELECT trajectory_id, bank, position, tenth_of(position, tokens) AS tenth, p.answer, certain, confidence,
       output_tokens, coalesce(g.correct, false) AS correct
FROM probes p JOIN baselines b USING (trajectory_id)
LEFT JOIN grades g ON g.benchmark = b.benchmark AND g.problem_id = b.problem_id AND g.answer = p.answer
WHERE position <= tokens;

CREATE OR REPLACE VIEW headline_stops AS
SELECT *, CASE WHEN position IS NULL THEN 'ran_on'
               WHEN correct AND baseline_correct THEN 'kept'
               WHEN baseline_correct THEN 'lost'
               WHEN correct THEN 'rescued'
               ELSE 'wrong_anyway' END AS outcome
FROM rule_stops SEMI JOIN (FROM diagnosed_rules WHERE headline) USING (rule_id);

CREATE OR REPLACE VIEW first_consensus AS
SELECT scope, model, benchmark, count(*) AS trajectories, count(position) AS stops,
       avg(correct::INT) FILTER (position NOT NULL) AS stop_accuracy,
       avg(baseline_correct::INT) FILTER (position NOT NULL) AS baseline_accuracy,
       avg(baseline_tokens - position) AS tokens_skipped,
       count(position) FILTER (terminal IS NOT true) AS abandoned,
       avg(baseline_correct::INT) FILTER (position NOT NULL AND terminal IS NOT true) AS recovery
FROM rule_stops JOIN diagnosed_rules USING (rule_id)
JOIN (SELECT DISTINCT unnest([scope, 'all']) AS scope, model, benchmark, seed, split FROM coverage)
     USING (model, benchmark, seed, split)
WHERE role = 'first_consensus'
GROUP BY ALL;

CREATE OR REPLACE VIEW consensus_timing AS
SELECT scope, if(position NOT NULL, tenth_of(position, baseline_tokens), NULL) AS tenth, count(*) AS trajectories,
       avg(correct::INT) FILTER (position NOT NULL) AS stop_accuracy,
       avg(baseline_correct::INT) AS baseline_accuracy
FROM rule_stops JOIN diagnosed_rules USING (rule_id) JOIN coverage USING (model, benchmark, seed, split)
WHERE role = 'first_agreement'
GROUP BY ALL;

CREATE OR REPLACE VIEW end_state_agreement AS
WITH streams AS (
    SELECT trajectory_id, arg_max(correct, position) AS last_correct,
           list(answer_class(answer, correct) ORDER BY position) AS answers
    FROM graded_probes WHERE bank = 'dense' GROUP BY ALL
), judged AS (
    SELECT baselines.*, last_correct, unnest(['all', 'last_five']) AS probes,
           unnest([answers = list_resize([answers[1]], len(answers), answers[1]) AND answers[1] NOT NULL,
                   list_count(answers[-5:]) = 5 AND list_unique(answers[-5:]) = 1]) AS agree
    FROM baselines JOIN streams USING (trajectory_id)
)
SELECT scope, model, benchmark, probes, count(*) AS trajectories, count(*) FILTER (agree) AS agreeing,
       avg(last_correct::INT) FILTER (agree) AS agreed_accuracy,
       avg(correct::INT) FILTER (agree) AS baseline_accuracy
FROM judged
JOIN (SELECT DISTINCT unnest([scope, 'all']) AS scope, model, benchmark, seed, split FROM coverage)
     USING (model, benchmark, seed, split)
GROUP BY ALL;

CREATE OR REPLACE VIEW wording_sensitivity AS
WITH pairs AS (
    SELECT trajectory_id, tenth, count(DISTINCT coalesce(answer_class(answer, correct), '')) > 1 AS differ
    FROM graded_probes WHERE bank IN ('dense', 'wording')
    GROUP BY trajectory_id, position, tenth HAVING count(*) = 2
)
SELECT scope, tenth, count(*) AS positions, avg(differ::INT) AS disagreement
FROM pairs JOIN baselines USING (trajectory_id) JOIN coverage USING (model, benchmark, seed, split)
WHERE finished
GROUP BY ALL;

-- Stops at the earliest right dense probe and pays for that probe alone.
CREATE OR REPLACE VIEW oracle AS
WITH earliest AS (
    SELECT trajectory_id, arg_min(position + output_tokens, position) AS paid
    FROM graded_probes WHERE bank = 'dense' AND correct GROUP BY ALL
), environment AS (
    SELECT scope, avg((correct OR paid NOT NULL)::INT) AS accuracy, avg(correct::INT) AS baseline_accuracy,
           1 - sum(coalesce(paid, tokens)) / greatest(sum(tokens), 1) AS net_saving
    FROM baselines LEFT JOIN earliest USING (trajectory_id) JOIN coverage USING (model, benchmark, seed, split)
    WHERE scope IN (
        SELECT scope FROM coverage GROUP BY scope
        HAVING bool_and(trajectories = problems AND list_contains(banks, 'dense'))
    )
    GROUP BY scope, model, benchmark, seed
)
SELECT scope, avg(COLUMNS(* EXCLUDE scope)) FROM environment GROUP BY scope;

CREATE OR REPLACE VIEW window_sweep AS
WITH counted AS (
    SELECT scope, window_size, rule_id, count(*) AS trajectories, count(position) AS stops,
           count(*) FILTER (baseline_correct AND NOT correct) AS lost,
           count(*) FILTER (correct AND NOT baseline_correct) AS rescued,
           1 - avg(terminal::INT) AS non_terminal_share
    FROM rule_stops JOIN diagnosed_rules USING (rule_id) JOIN coverage USING (model, benchmark, seed, split)
    WHERE role = 'window'
    GROUP BY ALL
)
SELECT counted.*, drop_pp, net_saving, gross_saving
FROM counted LEFT JOIN rule_summary USING (scope, rule_id);
