SELECT id, status, items FROM inventory_orders
WHERE namespace = $1 AND id > $2
ORDER BY id LIMIT $3
