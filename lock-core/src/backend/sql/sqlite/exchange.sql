-- CROSS JOIN keeps the ops as the outer loop, whatever statistics the file has.

INSERT INTO fenced_issuers VALUES ($1, 1) ON CONFLICT DO UPDATE SET number = number + 1;

-- Released entries and expired holders leave.
DELETE FROM fenced_waiters WHERE grant_id IN (SELECT grant_id FROM temp.op WHERE action = 'release');
DELETE FROM fenced_locks AS l
WHERE name IN (SELECT name FROM temp.op) AND namespace = $1
    AND (grant_id IN (SELECT grant_id FROM temp.op WHERE action = 'release')
        OR NOT EXISTS (SELECT 1 FROM fenced_leases WHERE id = l.lease AND expires > $now));

-- Each free name goes to its first live waiter, and the dead ones before that leave too.
INSERT INTO fenced_locks
SELECT successor.name, $1, successor.place, successor.grant_id, successor.lease, $now, issuer.number
FROM temp.op CROSS JOIN fenced_waiters successor CROSS JOIN fenced_issuers issuer
WHERE issuer.namespace = $1 AND successor.grant_id = (
    SELECT w.grant_id FROM fenced_waiters w
    WHERE w.name = op.name AND w.namespace = $1
        AND (SELECT expires FROM fenced_leases WHERE id = w.lease) > $now
    ORDER BY w.place LIMIT 1)
ON CONFLICT DO NOTHING;
DELETE FROM fenced_waiters WHERE grant_id IN (
    SELECT w.grant_id FROM temp.op CROSS JOIN fenced_waiters w
    WHERE w.name = op.name AND w.namespace = $1 AND w.place <= coalesce(
        (SELECT place FROM fenced_locks WHERE name = op.name AND namespace = $1),
        9223372036854775807));

-- Newcomers take the names that are still free, or queue.
INSERT INTO fenced_locks
SELECT op.name, $1, 0, op.grant_id, $2, $now, issuer.number
FROM temp.op CROSS JOIN fenced_issuers issuer
WHERE issuer.namespace = $1 AND op.action IN ('join', 'try')
    AND (SELECT expires FROM fenced_leases WHERE id = $2) > $now
ON CONFLICT DO NOTHING;
INSERT INTO fenced_waiters
SELECT op.name, $1,
    1 + coalesce((SELECT max(place) FROM fenced_waiters WHERE name = op.name AND namespace = $1),
                 l.place),
    op.grant_id, $2, $now
FROM temp.op CROSS JOIN fenced_locks l
WHERE op.action = 'join' AND l.name = op.name AND l.namespace = $1 AND l.grant_id <> op.grant_id
    AND (SELECT expires FROM fenced_leases WHERE id = $2) > $now;

