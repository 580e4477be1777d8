count(*) FROM (
    SELECT id FROM (
        SELECT id, balance AS amount FROM inventory_accounts
        UNION ALL SELECT account, -amount FROM inventory_entries
    ) movements GROUP BY id HAVING sum(amount) <> 0
) unbalanced
