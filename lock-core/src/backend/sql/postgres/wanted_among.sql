-- Starts from the names, so it meets neither the waiters for others nor dead rows.
SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off;
SELECT grant_id FROM fenced_locks l
WHERE name = ANY ($3) AND namespace = $1 AND queued AND (
    SELECT true FROM fenced_waiters w
    WHERE w.name = l.name AND w.namespace = $1 AND w.place > l.place
        AND (SELECT expires FROM fenced_leases WHERE id = w.lease) > (SELECT $now)
    LIMIT 1)
