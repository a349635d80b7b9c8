-- Right answers that first consensus throws away, and how soon after the stop the probes had them.
SELECT trajectory_id, s.position AS stopped_at, s.answer AS committed, reference,
       min(p.position) - s.position AS tokens_to_correction
FROM wrong_stops s JOIN diagnosed_rules USING (rule_id) JOIN graded_probes p USING (trajectory_id)
WHERE role = 'first_consensus' AND baseline_correct AND bank = 'dense' AND p.correct AND p.position > s.position
GROUP BY trajectory_id, s.position, s.answer, reference
ORDER BY tokens_to_correction, trajectory_id;
