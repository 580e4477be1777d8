-- Tells this primary from those before and after it. Only fenced_incarnation may call it.
--
-- A promotion or a point-in-time restore starts a new timeline. Where a service hides the timeline,
-- the start time stands in, and a restart ends the claims too. It runs as its owner, so that every
-- role gets the same answer.
--
-- It reads a file, so it is IMMUTABLE, and the answer is kept in its caller's plan. That assumes
-- that it is not asked of a standby: a primary cannot get a new timeline without ending every session.
CREATE OR REPLACE FUNCTION fenced_server() RETURNS text
LANGUAGE plpgsql IMMUTABLE SECURITY DEFINER SET search_path FROM CURRENT AS $$
BEGIN
    BEGIN
        RETURN concat_ws('/', (pg_control_system()).system_identifier,
            left(pg_walfile_name(pg_current_wal_lsn()), 8));
    EXCEPTION WHEN insufficient_privilege OR undefined_function OR feature_not_supported
        OR object_not_in_prerequisite_state THEN
        RETURN (date_part('epoch', pg_postmaster_start_time()) * 1e6)::bigint;
    END;
EXCEPTION WHEN insufficient_privilege OR undefined_function THEN
    RAISE 'the server hides its timeline and its start time, so a failover would go unnoticed: let the owner of fenced_server() run pg_postmaster_start_time()'
    USING ERRCODE = 'FN003';
END $$;

-- The server and the table, which a restored dump makes anew. Raises 25006 on any but the primary.
CREATE OR REPLACE FUNCTION fenced_incarnation() RETURNS text
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT AS $$
BEGIN
    IF current_setting('transaction_read_only') = 'on' THEN
        RAISE 'the server is a standby, or is read-only' USING ERRCODE = 'read_only_sql_transaction';
    END IF;
    -- A statement is planned when it is first reached, so this one never is on a standby.
    RETURN fenced_server() || '/' || 'fenced_fences'::regclass::oid::text;
END $$;
