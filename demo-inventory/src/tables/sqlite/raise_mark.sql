INSERT INTO inventory_marks VALUES ($1, $2, $3)
ON CONFLICT DO UPDATE SET token = max(token, excluded.token)
RETURNING token;
