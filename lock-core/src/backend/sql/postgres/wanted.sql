SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off;
SELECT l.grant_id
FROM (
    SELECT DISTINCT name FROM fenced_waiters WHERE lease = ANY (ARRAY(
        SELECT id FROM fenced_leases WHERE namespace = $1 AND expires > (SELECT $now)))
) AS w, LATERAL (
    SELECT grant_id, lease FROM fenced_locks WHERE name = w.name AND namespace = $1 OFFSET 0
) AS l
WHERE l.lease = $2
