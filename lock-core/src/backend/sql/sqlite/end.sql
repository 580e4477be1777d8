BEGIN IMMEDIATE;
UPDATE fenced_leases SET expires = 0 WHERE id = $2;
DELETE FROM fenced_locks WHERE namespace = $1 AND name IN (
    SELECT name FROM fenced_locks l
    WHERE lease = $2
        AND NOT EXISTS (SELECT 1 FROM fenced_waiters WHERE name = l.name AND namespace = $1)
    LIMIT $3);
SELECT changes();
DELETE FROM fenced_leases WHERE id = $2
    AND NOT EXISTS (SELECT 1 FROM fenced_locks WHERE lease = $2)
    AND NOT EXISTS (SELECT 1 FROM fenced_waiters WHERE lease = $2);
COMMIT
