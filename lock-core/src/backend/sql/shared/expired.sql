SELECT id FROM fenced_leases WHERE namespace = $1 AND expires <= $now LIMIT 256
