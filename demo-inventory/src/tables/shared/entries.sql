SELECT id, account, sequence, kind, amount, balance, token FROM inventory_entries
WHERE namespace = $1 AND account = $4 AND sequence >= $5 AND (sequence > $5 OR id > $2)
ORDER BY sequence, id LIMIT $3
