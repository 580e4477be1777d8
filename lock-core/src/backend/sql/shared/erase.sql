DELETE FROM fenced_waiters WHERE namespace = $1;
DELETE FROM fenced_locks WHERE namespace = $1;
DELETE FROM fenced_leases WHERE namespace = $1;
DELETE FROM fenced_issuers WHERE namespace = $1
