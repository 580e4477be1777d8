SELECT 0, l.grant_id, l.lease, l.number, $now - l.since,
    (SELECT expires FROM fenced_leases WHERE id = l.lease) - $now,
    (SELECT w.place - coalesce(l.place, 0) FROM fenced_waiters w WHERE w.grant_id = op.grant_id)
FROM temp.op
LEFT JOIN fenced_locks l ON l.name = op.name AND l.namespace = $1
WHERE length($2) = 0 OR (SELECT expires FROM fenced_leases WHERE id = $2) > $now
ORDER BY op.n;
