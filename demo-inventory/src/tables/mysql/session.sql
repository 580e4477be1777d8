-- Whatever the server's defaults: a transaction that was left open would keep its first snapshot
-- for every later read, and would never commit a lone write.
SET SESSION autocommit = 1, completion_type = 'NO_CHAIN'
