SELECT * FROM inventory_read($1, $2::jsonb)
