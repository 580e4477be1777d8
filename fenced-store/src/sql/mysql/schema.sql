-- The Fenced store, version 1. Names are VARBINARY because every collation folds something.

-- Stands in for every fence that was pruned.
CREATE TABLE IF NOT EXISTS fenced_floors (
    namespace VARBINARY(64) PRIMARY KEY,
    number BIGINT NOT NULL
) ENGINE = InnoDB;

-- The latest claim of each lock name. grant_id is NULL once that token is revoked.
CREATE TABLE IF NOT EXISTS fenced_fences (
    namespace VARBINARY(64),
    name VARBINARY(256),
    number BIGINT NOT NULL,
    grant_id BINARY(16),
    PRIMARY KEY (namespace, name)
) ENGINE = InnoDB;

-- Jobs that must run once, and have.
CREATE TABLE IF NOT EXISTS fenced_jobs (
    namespace VARBINARY(64),
    name VARBINARY(256),
    job_key VARBINARY(256),
    number BIGINT NOT NULL,
    finished_at DATETIME NOT NULL DEFAULT CURRENT_TIMESTAMP,
    PRIMARY KEY (namespace, name, job_key)
) ENGINE = InnoDB;

-- Last, because DDL is not transactional here: the row means that all of the above exists.
CREATE TABLE IF NOT EXISTS fenced_store_version (version INT PRIMARY KEY) ENGINE = InnoDB;
INSERT IGNORE INTO fenced_store_version VALUES (1);
