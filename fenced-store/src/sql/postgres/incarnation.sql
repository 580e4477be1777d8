-- Tells this primary from those before and after it, and raises 25006 on any other server.
--
-- A promotion or a point-in-time restore starts a new timeline, and a restored dump has a new table.
-- Where a service hides the timeline, the start time stands in, and a restart ends the claims too.
-- It runs as its owner, so that every role gets the same answer.
CREATE OR REPLACE FUNCTION fenced_incarnation() RETURNS text
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    fences constant oid := 'fenced_fences'::regclass;
BEGIN
    IF current_setting('transaction_read_only')::boolean THEN
        RAISE 'the server is a standby, or is read-only' USING ERRCODE = 'read_only_sql_transaction';
    END IF;
    BEGIN
        RETURN concat_ws('/', (pg_control_system()).system_identifier,
            left(pg_walfile_name(pg_current_wal_lsn()), 8), fences);
    EXCEPTION WHEN insufficient_privilege OR undefined_function OR feature_not_supported
        OR object_not_in_prerequisite_state THEN
        RETURN concat_ws('/', (date_part('epoch', pg_postmaster_start_time()) * 1e6)::bigint, fences);
    END;
EXCEPTION WHEN insufficient_privilege OR undefined_function THEN
    RAISE 'the server hides its timeline and its start time, so a failover would go unnoticed: let the owner of fenced_incarnation() run pg_postmaster_start_time()'
    USING ERRCODE = 'FN003';
END $$;
