-- A row of NULLs says that the lease is live.
SELECT name, grant_id FROM fenced_waiters WHERE lease = $1
UNION ALL
SELECT name, grant_id FROM fenced_locks WHERE lease = $1
UNION ALL
SELECT NULL, NULL FROM fenced_leases WHERE id = $1 AND expires > $now
