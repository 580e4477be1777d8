WITH batch AS MATERIALIZED (
    SELECT $2::jsonb AS changes
), items AS (
    INSERT INTO inventory_items AS stored
    SELECT $1, r.* FROM batch, jsonb_to_recordset(changes -> 'items')
        r (sku text, stock bigint, newly_sold bigint, sequence bigint)
    ON CONFLICT (namespace, sku) DO UPDATE
    SET stock = excluded.stock, sold = stored.sold + excluded.sold, sequence = excluded.sequence
), orders AS (
    INSERT INTO inventory_orders
    SELECT $1, r.* FROM batch, jsonb_to_recordset(changes -> 'orders')
        r (id text, status text, items text)
    ON CONFLICT (namespace, id) DO UPDATE SET status = excluded.status
), accounts AS (
    INSERT INTO inventory_accounts
    SELECT $1, r.* FROM batch, jsonb_to_recordset(changes -> 'accounts')
        r (id text, balance bigint, sequence bigint)
    ON CONFLICT (namespace, id) DO UPDATE SET balance = excluded.balance, sequence = excluded.sequence
), entries AS (
    INSERT INTO inventory_entries
    SELECT $1, r.* FROM batch, jsonb_to_recordset(changes -> 'entries')
        r (account text, sequence bigint, id text, kind text, amount bigint, balance bigint, token bigint)
)
INSERT INTO inventory_answers
SELECT $1, r.* FROM batch, jsonb_to_recordset(changes -> 'answers')
    r (idempotency_key text, fingerprint text, outcome text);
