-- Did round 0 go as the task's design meant it to? For tasks whose findings are tagged by side.
CREATE OR REPLACE VIEW manipulation_checks AS
WITH agents AS (
    SELECT model, benchmark, task_id, level, turns.answer, public, tally, options,
           list_concat(briefing_about, notes_about) AS findings
    FROM turns JOIN discussion_tasks USING (benchmark, task_id)
    WHERE round = 0 AND briefing_about IS NOT NULL AND len(options) > 0
), counted AS (
    SELECT *, list_transform(options, lambda o: len(list_filter(findings, lambda f: f = o))) AS support
    FROM agents
), judged AS (
    SELECT *,
           CASE WHEN len(list_filter(support, lambda n: n = list_max(support))) = 1
                THEN options[list_position(support, list_max(support))] END AS favoured
    FROM counted
)
SELECT model, benchmark, level, count(*) AS agents,
       avg((favoured IS NOT DISTINCT FROM answer)::INT) AS designed_correct,
       avg((public = answer)::INT) AS observed_correct,
       avg((public = favoured)::INT) AS followed_evidence,
       avg((list_transform(options, lambda o: tally[o]) = support)::INT) FILTER (tally IS NOT NULL) AS tally_exact
FROM judged
GROUP BY ALL
ORDER BY ALL;
