-- $1 is each item's first stock.
SELECT sum($1 - stock)::bigint, sum(sold)::bigint, (SELECT count(*) FROM inventory_orders)
FROM inventory_items
