-- One row for each entry that has a label of its own. The locks work without this table.
CREATE TABLE IF NOT EXISTS fenced_labels (
    grant_id  VARBINARY(16) PRIMARY KEY,
    name      VARBINARY(256) NOT NULL,
    namespace VARBINARY(64) NOT NULL,
    lease     VARBINARY(16) NOT NULL,
    since     BIGINT NOT NULL,
    label     BLOB NOT NULL
) ENGINE = InnoDB;
