-- Sells $3 of item $2 in namespace $1, if there are that many. Like the service, it stores the
-- order ($4) and the answer under its idempotency key ($5, with the fingerprint $6).
WITH sale AS (
    UPDATE inventory_items SET stock = stock - $3, sold = sold + $3, sequence = sequence + 1
    WHERE namespace = $1 AND sku = $2 AND stock >= $3
    RETURNING sequence, format(
        '[{"sku":%s,"quantity":%s,"sequence":%s,"token":"0"}]', to_json(sku), $3, sequence) AS items
), orders AS (
    INSERT INTO inventory_orders SELECT $1, $4, 'placed', items FROM sale
), answers AS (
    INSERT INTO inventory_answers
    SELECT $1, $5, $6, format('{"Ok":{"order":{"id":"%s","status":"placed","items":%s}}}', $4, items)
    FROM sale
)
SELECT sequence FROM sale
