-- The hints make the keys the outer loop, so each is one index look-up.
SELECT r.sku, r.stock, r.sold, r.sequence, '', '', 'item'
FROM JSON_TABLE($2, '$.items[*]' COLUMNS (id VARCHAR(255) CHARSET utf8mb4 PATH '$')) w
STRAIGHT_JOIN inventory_items r FORCE INDEX (PRIMARY)
    ON r.namespace = $1 AND r.sku = CAST(w.id AS BINARY)
UNION ALL
SELECT r.id, 0, 0, 0, r.status, r.items, 'order'
FROM JSON_TABLE($2, '$.orders[*]' COLUMNS (id VARCHAR(255) CHARSET utf8mb4 PATH '$')) w
STRAIGHT_JOIN inventory_orders r FORCE INDEX (PRIMARY)
    ON r.namespace = $1 AND r.id = CAST(w.id AS BINARY)
UNION ALL
SELECT r.id, r.balance, 0, r.sequence, '', '', 'account'
FROM JSON_TABLE($2, '$.accounts[*]' COLUMNS (id VARCHAR(255) CHARSET utf8mb4 PATH '$')) w
STRAIGHT_JOIN inventory_accounts r FORCE INDEX (PRIMARY)
    ON r.namespace = $1 AND r.id = CAST(w.id AS BINARY)
UNION ALL
SELECT r.idempotency_key, 0, 0, 0, r.fingerprint, r.outcome, 'answer'
FROM JSON_TABLE($2, '$.answers[*]' COLUMNS (id VARCHAR(255) CHARSET utf8mb4 PATH '$')) w
STRAIGHT_JOIN inventory_answers r FORCE INDEX (PRIMARY)
    ON r.namespace = $1 AND r.idempotency_key = CAST(w.id AS BINARY)
