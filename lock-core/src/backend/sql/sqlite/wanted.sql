-- A unary plus keeps it from walking through the lease's locks, or from being planned at every run.
SELECT DISTINCT l.grant_id
FROM fenced_leases e CROSS JOIN fenced_waiters w CROSS JOIN fenced_locks l
WHERE e.namespace = +$1 AND e.expires > $now AND w.lease = e.id
    AND l.name = w.name AND l.namespace = +$1 AND +l.lease = $2
