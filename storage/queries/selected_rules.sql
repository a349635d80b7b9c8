-- Each sealed rule on every scope that it has been replayed on, with 95% intervals.
SELECT gate, scope, passed, f.drop_pp, drop_pp_low, drop_pp_high, f.net_saving, net_saving_low, net_saving_high, rule_id
FROM headline_figures f LEFT JOIN gate_results USING (rule_id, scope, gate)
WHERE role = 'selected'
ORDER BY gate, scope;
