-- The inventory, version 1. Nothing here limits a stock or a balance: that is left to the guard.
-- Names are binary, because every collation folds case, accents or trailing spaces.

CREATE TABLE IF NOT EXISTS inventory_version (version BIGINT PRIMARY KEY) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS inventory_items (
    namespace VARBINARY(64),
    sku VARBINARY(200),
    stock BIGINT NOT NULL,
    sold BIGINT NOT NULL,
    sequence BIGINT NOT NULL,
    PRIMARY KEY (namespace, sku)
) ENGINE = InnoDB;

-- items is JSON.
CREATE TABLE IF NOT EXISTS inventory_orders (
    namespace VARBINARY(64),
    id VARBINARY(200),
    status VARBINARY(64) NOT NULL,
    items MEDIUMBLOB NOT NULL,
    PRIMARY KEY (namespace, id)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS inventory_accounts (
    namespace VARBINARY(64),
    id VARBINARY(200),
    balance BIGINT NOT NULL,
    sequence BIGINT NOT NULL,
    PRIMARY KEY (namespace, id)
) ENGINE = InnoDB;

-- id is part of the key so that two holders who draw the same sequence number do not collide.
CREATE TABLE IF NOT EXISTS inventory_entries (
    namespace VARBINARY(64),
    account VARBINARY(200),
    sequence BIGINT,
    id VARBINARY(200),
    kind VARBINARY(64) NOT NULL,
    amount BIGINT NOT NULL,
    balance BIGINT NOT NULL,
    token BIGINT NOT NULL,
    PRIMARY KEY (namespace, account, sequence, id)
) ENGINE = InnoDB;

-- The first answer under each idempotency key. outcome is JSON.
CREATE TABLE IF NOT EXISTS inventory_answers (
    namespace VARBINARY(64),
    idempotency_key VARBINARY(256),
    fingerprint VARBINARY(64) NOT NULL,
    outcome MEDIUMBLOB NOT NULL,
    PRIMARY KEY (namespace, idempotency_key)
) ENGINE = InnoDB;

-- For the write-only control alone: the highest token that has written under each lock.
CREATE TABLE IF NOT EXISTS inventory_marks (
    namespace VARBINARY(64),
    name VARBINARY(256),
    token BIGINT NOT NULL,
    PRIMARY KEY (namespace, name)
) ENGINE = InnoDB;

INSERT IGNORE INTO inventory_version VALUES (1);
