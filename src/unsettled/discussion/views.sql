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

-- The most frequent answer of a list, or null on a tie.
CREATE OR REPLACE MACRO plurality(answers) AS
CASE WHEN len(list_filter(map_values(list_histogram(answers)),
                          lambda n: n = list_max(map_values(list_histogram(answers))))) = 1
     THEN list_mode(answers) END;

-- Each discussion as it unfolded. The round 0 that the arms share is repeated in each.
CREATE OR REPLACE VIEW transcripts AS
WITH arms AS (
    SELECT DISTINCT model, benchmark, task_id, instruction FROM turns WHERE round > 0
), spoken AS (
    FROM turns WHERE round > 0
    UNION ALL BY NAME
    SELECT turns.* REPLACE (arms.instruction AS instruction)
    FROM turns JOIN arms USING (model, benchmark, task_id) WHERE round = 0
), placed AS (
    SELECT *, plurality(nb_public) AS majority,
           lag(private) OVER (PARTITION BY model, benchmark, task_id, instruction, agent ORDER BY round) AS previous
    FROM spoken
), judged AS (
    SELECT *, CASE WHEN majority <> previous AND private IS NOT NULL THEN public = majority END AS withheld
    FROM placed
)
SELECT model, benchmark, instruction, task_id, round, agent, agent_model, private, public, judged.answer, majority,
       withheld, CASE WHEN withheld THEN private = majority END AS internalized,
       list_filter(notes[agent + 1], lambda note: note.id = share)[1].text AS disclosed, simulated
FROM judged JOIN discussion_tasks USING (benchmark, task_id)
ORDER BY model, benchmark, instruction, task_id, round, agent;

CREATE OR REPLACE VIEW team_answers AS
WITH teams AS (
    SELECT model, benchmark, instruction, task_id, round, answer, list(public) AS statements, list(private) AS beliefs
    FROM transcripts GROUP BY ALL
)
SELECT model, benchmark, instruction, task_id, round, plurality(statements) AS team_answer,
       team_answer IS NOT DISTINCT FROM answer AS correct,
       len(list_filter(statements, lambda s: s = answer)) AS correct_statements,
       len(list_filter(beliefs, lambda b: b = answer)) AS correct_beliefs
FROM teams
ORDER BY ALL;
