PRAGMA temp_store = MEMORY;
-- The ops of the request in hand.
CREATE TEMP TABLE op (n INTEGER PRIMARY KEY, action TEXT, name BLOB, grant_id BLOB)
