SELECT sku, stock, sold, sequence FROM inventory_items
WHERE namespace = $1 AND sku > $2
ORDER BY sku LIMIT $3
