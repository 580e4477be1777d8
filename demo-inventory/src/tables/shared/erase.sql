DELETE FROM inventory_items WHERE namespace = $1;
DELETE FROM inventory_orders WHERE namespace = $1;
DELETE FROM inventory_accounts WHERE namespace = $1;
DELETE FROM inventory_entries WHERE namespace = $1;
DELETE FROM inventory_answers WHERE namespace = $1;
DELETE FROM inventory_marks WHERE namespace = $1;
