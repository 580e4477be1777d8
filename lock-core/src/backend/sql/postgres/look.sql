SELECT seen.*
FROM unnest($3) WITH ORDINALITY AS op (action, name, grant_id, n),
    fenced_lock_look($1, op.name, op.grant_id) AS seen
WHERE (SELECT expires FROM fenced_leases WHERE id = $2) > $now
ORDER BY op.n
