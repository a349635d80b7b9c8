-- The rules that no other of their family beats on both drop and saving, where rules are selected.
SELECT family, drop_pp, net_saving, rule_id
FROM rule_summary JOIN rules USING (rule_id)
WHERE scope IN (SELECT select_on FROM gates)
QUALIFY net_saving > coalesce(max(net_saving) OVER (
    PARTITION BY family ORDER BY drop_pp, net_saving DESC, rule_id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
), 0)
ORDER BY family, drop_pp;
