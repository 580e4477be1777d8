INSERT INTO inventory_marks AS stored VALUES ($1, $2, $3)
ON CONFLICT (namespace, name) DO UPDATE SET token = greatest(stored.token, excluded.token)
RETURNING token;
