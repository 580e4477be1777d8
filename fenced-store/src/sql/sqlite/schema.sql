-- The Fenced store, version 1.

-- Stands in for every fence that was pruned.
CREATE TABLE IF NOT EXISTS fenced_floors (
    namespace TEXT PRIMARY KEY,
    number INTEGER NOT NULL
) WITHOUT ROWID;

-- The latest claim of each lock name. grant_id is NULL once that token is revoked.
CREATE TABLE IF NOT EXISTS fenced_fences (
    namespace TEXT,
    name BLOB,
    number INTEGER NOT NULL,
    grant_id BLOB,
    PRIMARY KEY (namespace, name)
) WITHOUT ROWID;

-- Jobs that must run once, and have.
CREATE TABLE IF NOT EXISTS fenced_jobs (
    namespace TEXT,
    name BLOB,
    job_key BLOB,
    number INTEGER NOT NULL,
    finished_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
    PRIMARY KEY (namespace, name, job_key)
) WITHOUT ROWID;

-- Last, so that the row means that all of the above exists.
CREATE TABLE IF NOT EXISTS fenced_store_version (version INTEGER PRIMARY KEY);
INSERT OR IGNORE INTO fenced_store_version VALUES (1);
