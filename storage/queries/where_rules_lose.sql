-- What each headline rule does to each model on each benchmark, on dev.
SELECT rule_id, model, benchmark, count(*) AS trajectories, count(position) AS stops,
       count(*) FILTER (outcome = 'lost') AS lost, count(*) FILTER (outcome = 'rescued') AS rescued
FROM headline_stops
WHERE split = 'dev'
GROUP BY ALL
ORDER BY lost DESC, rule_id, model, benchmark;
