-- One row for each entry that has a label of its own. The locks work without this table.
CREATE TABLE IF NOT EXISTS fenced_labels (
    grant_id  BLOB PRIMARY KEY,
    name      BLOB NOT NULL,
    namespace TEXT NOT NULL,
    lease     BLOB NOT NULL,
    since     INTEGER NOT NULL,
    label     BLOB NOT NULL
) STRICT, WITHOUT ROWID;
