INSERT INTO inventory_answers
SELECT $1, r.* FROM JSON_TABLE($2, '$.answers[*]' COLUMNS (
    idempotency_key VARCHAR(255) CHARSET utf8mb4 PATH '$.idempotency_key',
    fingerprint VARCHAR(255) CHARSET utf8mb4 PATH '$.fingerprint',
    outcome MEDIUMTEXT CHARSET utf8mb4 PATH '$.outcome'
)) r;

INSERT INTO inventory_items
SELECT $1, r.* FROM JSON_TABLE($2, '$.items[*]' COLUMNS (
    sku VARCHAR(255) CHARSET utf8mb4 PATH '$.sku',
    stock BIGINT PATH '$.stock',
    newly_sold BIGINT PATH '$.newly_sold',
    sequence BIGINT PATH '$.sequence'
)) r
ON DUPLICATE KEY UPDATE stock = r.stock, sold = sold + r.newly_sold, sequence = r.sequence;

INSERT INTO inventory_orders
SELECT $1, r.* FROM JSON_TABLE($2, '$.orders[*]' COLUMNS (
    id VARCHAR(255) CHARSET utf8mb4 PATH '$.id',
    status VARCHAR(255) CHARSET utf8mb4 PATH '$.status',
    items MEDIUMTEXT CHARSET utf8mb4 PATH '$.items'
)) r
ON DUPLICATE KEY UPDATE status = r.status;

INSERT INTO inventory_accounts
SELECT $1, r.* FROM JSON_TABLE($2, '$.accounts[*]' COLUMNS (
    id VARCHAR(255) CHARSET utf8mb4 PATH '$.id',
    balance BIGINT PATH '$.balance',
    sequence BIGINT PATH '$.sequence'
)) r
ON DUPLICATE KEY UPDATE balance = r.balance, sequence = r.sequence;

INSERT INTO inventory_entries
SELECT $1, r.* FROM JSON_TABLE($2, '$.entries[*]' COLUMNS (
    account VARCHAR(255) CHARSET utf8mb4 PATH '$.account',
    sequence BIGINT PATH '$.sequence',
    id VARCHAR(255) CHARSET utf8mb4 PATH '$.id',
    kind VARCHAR(255) CHARSET utf8mb4 PATH '$.kind',
    amount BIGINT PATH '$.amount',
    balance BIGINT PATH '$.balance',
    token BIGINT PATH '$.token'
)) r;
