-- In namespace $1: $2 items with a stock of $3 each, and $4 earlier orders with their answers.
-- The ids have the length of the service's own, and sort before them as older ones would.
WITH items AS (
    INSERT INTO inventory_items
    SELECT $1, n::text, $3, 0, 1 FROM generate_series(0, $2 - 1) n
), earlier AS NOT MATERIALIZED (
    SELECT lpad(to_hex(n), 36, '0') AS id,
        '[{"sku":"0","quantity":1,"sequence":1,"token":"1"}]' AS items
    FROM generate_series(1, $4) n
), orders AS (
    INSERT INTO inventory_orders SELECT $1, id, 'placed', items FROM earlier
)
INSERT INTO inventory_answers
SELECT $1, id, repeat('0', 64),
    '{"Ok":{"order":{"id":"' || id || '","status":"placed","items":' || items || '}}}'
FROM earlier
