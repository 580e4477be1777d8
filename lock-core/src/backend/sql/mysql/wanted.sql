SELECT DISTINCT l.grant_id
FROM fenced_leases e
STRAIGHT_JOIN fenced_waiters w FORCE INDEX (by_lease) ON w.lease = e.id
STRAIGHT_JOIN fenced_locks l FORCE INDEX (PRIMARY) ON l.name = w.name AND l.namespace = $1
WHERE e.namespace = $1 AND e.expires > $now AND l.lease = $2
