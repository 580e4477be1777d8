-- Earlier orders with their answers. It is a format string, so braces are doubled.
-- The ids have the length of the service's own, and sort before them as older ones would.
WITH earlier AS NOT MATERIALIZED (
    SELECT lpad(to_hex(n), 36, '0') AS id,
        '[{{"sku":"000000","quantity":1,"sequence":1,"token":"1"}}]' AS items
    FROM generate_series(1, {count}) n
), orders AS (
    INSERT INTO inventory_orders SELECT '{space}', id, 'placed', items FROM earlier
)
INSERT INTO inventory_answers
SELECT '{space}', id, repeat('0', 64),
    '{{"Ok":{{"order":{{"id":"' || id || '","status":"placed","items":' || items || '}}}}}}'
FROM earlier
