-- Last, since DDL is not atomic here: this row says that the tables exist.
CREATE TABLE IF NOT EXISTS fenced_lock_version (version INT PRIMARY KEY) ENGINE = InnoDB;
INSERT IGNORE INTO fenced_lock_version VALUES (1);
-- In case autocommit is off.
COMMIT AND NO CHAIN NO RELEASE;
