-- The catalogue shows only the procedures that this account has rights to.
SELECT COUNT(*) = {count} FROM information_schema.routines
WHERE routine_schema = DATABASE() AND routine_type = 'PROCEDURE' AND routine_name IN ('{names}')
