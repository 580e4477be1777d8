-- IF NOT EXISTS alone fails under a race, and would lock tables that the winner is already using.
DO $install$ BEGIN
PERFORM pg_advisory_xact_lock(hashtextextended('fenced_lock_version', 0));
IF NOT EXISTS (
    SELECT FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'fenced_lock_version'
) THEN
$schema
END IF;
END $install$
