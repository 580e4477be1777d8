-- Fenced's locks. Times are milliseconds since 1970 on the database's clock. Names are binary, as
-- every collation takes some different names for the same.

-- AUTO_INCREMENT can go back at a crash; a row cannot.
CREATE TABLE IF NOT EXISTS fenced_issuers (
    namespace VARBINARY(64) PRIMARY KEY,
    number    BIGINT NOT NULL
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS fenced_leases (
    id        VARBINARY(16) PRIMARY KEY,
    namespace VARBINARY(64) NOT NULL,
    expires   BIGINT NOT NULL,
    holder    BLOB NOT NULL
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS fenced_locks (
    name      VARBINARY(256) NOT NULL,
    namespace VARBINARY(64) NOT NULL,
    place     BIGINT NOT NULL,
    grant_id  VARBINARY(16) NOT NULL,
    lease     VARBINARY(16) NOT NULL,
    since     BIGINT NOT NULL,
    number    BIGINT NOT NULL,
    PRIMARY KEY (name, namespace),
    KEY by_lease (lease)
) ENGINE = InnoDB;

-- by_grant is not UNIQUE, since checking that would lock gaps that other namespaces write to.
CREATE TABLE IF NOT EXISTS fenced_waiters (
    name      VARBINARY(256) NOT NULL,
    namespace VARBINARY(64) NOT NULL,
    place     BIGINT NOT NULL,
    grant_id  VARBINARY(16) NOT NULL,
    lease     VARBINARY(16) NOT NULL,
    since     BIGINT NOT NULL,
    PRIMARY KEY (name, namespace, place),
    KEY by_grant (grant_id),
    KEY by_lease (lease)
) ENGINE = InnoDB;
