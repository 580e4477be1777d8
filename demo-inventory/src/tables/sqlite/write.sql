INSERT INTO inventory_answers
SELECT $1, value ->> 'idempotency_key', value ->> 'fingerprint', value ->> 'outcome'
FROM json_each($2, '$.answers');

-- Without a WHERE, SQLite would take ON for part of a join.
INSERT INTO inventory_items
SELECT $1, value ->> 'sku', value ->> 'stock', value ->> 'newly_sold', value ->> 'sequence'
FROM json_each($2, '$.items') WHERE true
ON CONFLICT DO UPDATE
SET stock = excluded.stock, sold = sold + excluded.sold, sequence = excluded.sequence;

INSERT INTO inventory_orders
SELECT $1, value ->> 'id', value ->> 'status', value ->> 'items'
FROM json_each($2, '$.orders') WHERE true
ON CONFLICT DO UPDATE SET status = excluded.status;

INSERT INTO inventory_accounts
SELECT $1, value ->> 'id', value ->> 'balance', value ->> 'sequence'
FROM json_each($2, '$.accounts') WHERE true
ON CONFLICT DO UPDATE SET balance = excluded.balance, sequence = excluded.sequence;

INSERT INTO inventory_entries
SELECT $1, value ->> 'account', value ->> 'sequence', value ->> 'id', value ->> 'kind',
    value ->> 'amount', value ->> 'balance', value ->> 'token'
FROM json_each($2, '$.entries');
