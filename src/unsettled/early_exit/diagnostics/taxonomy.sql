-- Kinds of wrong stop. docs/diagnostics.md defines the five labels.

CREATE OR REPLACE MACRO unsigned_text(answer) AS regexp_replace(answer, '\\(pm|mp|left|right|circ)|[-+()\[\]^%\s]', '', 'g');

-- A guess from the answers alone. It never reads the reasoning.
CREATE OR REPLACE MACRO first_pass(reference, answer, terminal) AS CASE
    WHEN regexp_full_match(answer, '(\\text\{)?\(?[A-Da-d]\)?\}?') AND NOT regexp_full_match(reference, '(\\text\{)?\(?[A-Ea-e]\)?\}?')
        THEN 'E'
    WHEN terminal IS NOT true THEN 'D'
    WHEN unsigned_text(answer) = unsigned_text(reference) THEN 'C'
    WHEN regexp_full_match(answer, '-?([\d,.]+(/\d+)?|\\d?frac\{\d+\}\{\d+\})') THEN 'A'
    ELSE 'B' END;

CREATE OR REPLACE VIEW wrong_stops AS
SELECT rule_stops.* EXCLUDE (correct), reference, first_pass(reference, answer, terminal) AS automatic_label
FROM rule_stops JOIN (SELECT DISTINCT benchmark, problem_id, reference FROM problems) USING (benchmark, problem_id)
WHERE position NOT NULL AND NOT correct;

CREATE OR REPLACE VIEW error_shares AS
WITH labelled AS (
    SELECT source, sheet, label FROM error_labels
    UNION ALL
    SELECT 'automatic', NULL, automatic_label FROM wrong_stops
    WHERE rule_id IN (SELECT rule_id FROM diagnosed_rules WHERE role = 'first_consensus')
      AND split IN (SELECT unnest(string_split(select_on, '+')) FROM gates)
)
SELECT source, sheet, kinds.label, meaning,
       count(*) FILTER (labelled.label = kinds.label) AS stops, stops / count(*) AS share
FROM labelled, (
    VALUES ('A', 'settled wrong number'), ('B', 'wrong closed form'), ('C', 'sign or symbol'),
           ('D', 'not yet converged'), ('E', 'probe-format artifact')
) kinds(label, meaning)
GROUP BY source, sheet, kinds.label, meaning;

-- Cohen's kappa, on the stops that both sheets label. An adjudicated sheet is not an independent opinion.
CREATE OR REPLACE VIEW label_agreement AS
WITH pairs AS (
    SELECT a.sheet, b.sheet AS other_sheet, count(*) AS stops, avg((a.label = b.label)::INT) AS agreement,
           list(a.label) AS ours, list(b.label) AS theirs
    FROM error_labels a JOIN error_labels b USING (item, source)
    WHERE source = 'sheet' AND a.sheet < b.sheet
    GROUP BY ALL
), chance AS (
    SELECT *, list_sum([list_sum([(x = l)::INT FOR x IN ours]) * list_sum([(x = l)::INT FOR x IN theirs])
                        FOR l IN list_distinct(ours)]) / stops ** 2 AS by_chance
    FROM pairs
)
SELECT sheet, other_sheet, stops, agreement, (agreement - by_chance) / nullif(1 - by_chance, 0) AS kappa
FROM chance;
