-- CROSS JOIN makes the keys the outer loop, so each is one index look-up.
SELECT r.sku, r.stock, r.sold, r.sequence, '', '', 'item'
FROM json_each($2, '$.items') w
CROSS JOIN inventory_items r ON r.namespace = $1 AND r.sku = w.value
UNION ALL
SELECT r.id, 0, 0, 0, r.status, r.items, 'order'
FROM json_each($2, '$.orders') w
CROSS JOIN inventory_orders r ON r.namespace = $1 AND r.id = w.value
UNION ALL
SELECT r.id, r.balance, 0, r.sequence, '', '', 'account'
FROM json_each($2, '$.accounts') w
CROSS JOIN inventory_accounts r ON r.namespace = $1 AND r.id = w.value
UNION ALL
SELECT r.idempotency_key, 0, 0, 0, r.fingerprint, r.outcome, 'answer'
FROM json_each($2, '$.answers') w
CROSS JOIN inventory_answers r ON r.namespace = $1 AND r.idempotency_key = w.value
