-- Frees those locks of lease `$2` among the ops `$3` that no one waits for. Answers for each.
DELETE FROM fenced_locks AS l
WHERE namespace = $1 AND lease = $2
    AND (name, grant_id) IN (SELECT unhex(value ->> 1), unhex(value ->> 2) FROM json_each($3))
    AND NOT EXISTS (SELECT 1 FROM fenced_waiters WHERE name = l.name AND namespace = l.namespace)
RETURNING 0, NULL, NULL, NULL, NULL, NULL, NULL
