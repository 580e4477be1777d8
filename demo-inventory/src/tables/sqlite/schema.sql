-- The inventory, version 1. Nothing here limits a stock or a balance: that is left to the guard.

BEGIN IMMEDIATE;

CREATE TABLE IF NOT EXISTS inventory_version (version INTEGER PRIMARY KEY);

CREATE TABLE IF NOT EXISTS inventory_items (
    namespace TEXT,
    sku TEXT,
    stock INTEGER NOT NULL,
    sold INTEGER NOT NULL,
    sequence INTEGER NOT NULL,
    PRIMARY KEY (namespace, sku)
) WITHOUT ROWID;

-- items is JSON.
CREATE TABLE IF NOT EXISTS inventory_orders (
    namespace TEXT,
    id TEXT,
    status TEXT NOT NULL,
    items TEXT NOT NULL,
    PRIMARY KEY (namespace, id)
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS inventory_accounts (
    namespace TEXT,
    id TEXT,
    balance INTEGER NOT NULL,
    sequence INTEGER NOT NULL,
    PRIMARY KEY (namespace, id)
) WITHOUT ROWID;

-- id is part of the key so that two holders who draw the same sequence number do not collide.
CREATE TABLE IF NOT EXISTS inventory_entries (
    namespace TEXT,
    account TEXT,
    sequence INTEGER,
    id TEXT,
    kind TEXT NOT NULL,
    amount INTEGER NOT NULL,
    balance INTEGER NOT NULL,
    token INTEGER NOT NULL,
    PRIMARY KEY (namespace, account, sequence, id)
) WITHOUT ROWID;

-- The first answer under each idempotency key. outcome is JSON.
CREATE TABLE IF NOT EXISTS inventory_answers (
    namespace TEXT,
    idempotency_key TEXT,
    fingerprint TEXT NOT NULL,
    outcome TEXT NOT NULL,
    PRIMARY KEY (namespace, idempotency_key)
) WITHOUT ROWID;

-- For the write-only control alone: the highest token that has written under each lock.
CREATE TABLE IF NOT EXISTS inventory_marks (
    namespace TEXT,
    name TEXT,
    token INTEGER NOT NULL,
    PRIMARY KEY (namespace, name)
) WITHOUT ROWID;

INSERT OR IGNORE INTO inventory_version VALUES (1);

COMMIT;
