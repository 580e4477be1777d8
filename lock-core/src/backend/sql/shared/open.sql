INSERT INTO fenced_leases (namespace, id, expires, holder) VALUES ($1, $2, $now + $3, $4)
