-- Each family's least drop at 28% and 33% saving, to the nearest point, with train and dev weighed alike.
WITH both_splits AS (
    SELECT rule_id, avg(drop_pp) AS drop_pp, avg(net_saving) AS net_saving
    FROM rule_summary WHERE scope IN ('train', 'dev') GROUP BY ALL HAVING count(*) = 2
)
SELECT family, min_saving, min(drop_pp) AS drop_pp
FROM both_splits JOIN rules USING (rule_id)
JOIN (VALUES (0.28), (0.33)) levels(min_saving) ON round(net_saving, 2) >= min_saving
GROUP BY ALL
ORDER BY ALL;
