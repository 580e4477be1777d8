SELECT seen.*
FROM jsonb_array_elements($3) WITH ORDINALITY AS op (parts, n),
    fenced_lock_look($1, decode(op.parts ->> 1, 'hex'), decode(op.parts ->> 2, 'hex')) AS seen
WHERE (SELECT expires FROM fenced_leases WHERE id = $2) > $now
ORDER BY op.n
