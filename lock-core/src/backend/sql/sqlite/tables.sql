-- Fenced's locks. Times are milliseconds since 1970.

CREATE TABLE IF NOT EXISTS fenced_issuers (
    namespace TEXT PRIMARY KEY,
    number    INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS fenced_leases (
    id        BLOB PRIMARY KEY,
    namespace TEXT NOT NULL,
    expires   INTEGER NOT NULL,
    holder    BLOB NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS fenced_locks (
    name      BLOB NOT NULL,
    namespace TEXT NOT NULL,
    place     INTEGER NOT NULL,
    grant_id  BLOB NOT NULL,
    lease     BLOB NOT NULL,
    since     INTEGER NOT NULL,
    number    INTEGER NOT NULL,
    PRIMARY KEY (name, namespace)
) STRICT, WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS fenced_locks_lease ON fenced_locks (lease);

CREATE TABLE IF NOT EXISTS fenced_waiters (
    name      BLOB NOT NULL,
    namespace TEXT NOT NULL,
    place     INTEGER NOT NULL,
    grant_id  BLOB NOT NULL UNIQUE,
    lease     BLOB NOT NULL,
    since     INTEGER NOT NULL,
    PRIMARY KEY (name, namespace, place)
) STRICT, WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS fenced_waiters_lease ON fenced_waiters (lease);

CREATE TABLE IF NOT EXISTS fenced_lock_version (version INTEGER PRIMARY KEY);
INSERT OR IGNORE INTO fenced_lock_version VALUES (1);
