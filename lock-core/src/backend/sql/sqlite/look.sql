-- Without the unary plus SQLite plans this anew for each value of the parameter, so at every run.
SELECT 0, l.grant_id, l.lease, l.number, $now - l.since,
    (SELECT expires FROM fenced_leases WHERE id = l.lease) - $now,
    (SELECT place - coalesce(l.place, 0) FROM fenced_waiters WHERE grant_id = unhex(op.value ->> 2))
FROM json_each($3) op
LEFT JOIN fenced_locks l ON l.name = unhex(op.value ->> 1) AND l.namespace = +$1
WHERE length($2) = 0 OR (SELECT expires FROM fenced_leases WHERE id = $2) > $now
ORDER BY op.rowid;
