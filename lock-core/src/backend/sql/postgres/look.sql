SELECT seen.* FROM (SELECT $3) AS ops (steps, names, grants),
    fenced_lock_exchange($1, $2, array_replace(steps, 'check', 'look'), names, grants) AS seen
