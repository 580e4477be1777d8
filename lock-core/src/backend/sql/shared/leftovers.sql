-- Expired leases, then the labels whose lease is over or whose entry has been missing for $2 ms.
SELECT id, NULL FROM ({expired}) AS expired
UNION ALL
SELECT NULL, grant_id FROM (
    SELECT grant_id FROM fenced_labels AS l
    WHERE namespace = $1 AND (
        NOT EXISTS (SELECT 1 FROM fenced_leases WHERE id = l.lease AND expires > $now)
        OR since < $now - $2
            AND NOT EXISTS (SELECT 1 FROM fenced_waiters WHERE grant_id = l.grant_id)
            AND NOT EXISTS (
                SELECT 1 FROM fenced_locks
                WHERE name = l.name AND namespace = $1 AND grant_id = l.grant_id))
    LIMIT {page}
) AS unused
