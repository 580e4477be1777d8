INSERT INTO inventory_marks VALUES ($1, $2, $3) ON DUPLICATE KEY UPDATE token = GREATEST(token, $3);
SELECT token FROM inventory_marks WHERE namespace = $1 AND name = $2 FOR UPDATE;
