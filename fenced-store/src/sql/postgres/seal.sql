-- Postgres obeys a COMMIT or ROLLBACK from anyone on the connection. These keep that from landing
-- a write outside the guard.

-- A held cursor runs at commit. One over this function fails every commit until it is closed.
--
-- The guard runs it just before its own commit, to undo fenced_seal. That needs no plan, and works
-- whatever role the caller has set by then. If the commit fails, the session is sealed again.
CREATE OR REPLACE FUNCTION fenced_forbid_commit() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    ignored text;
BEGIN
    IF current_setting('fenced.committing', true) IS DISTINCT FROM 'on' THEN
        RAISE 'a guarded read or transaction cannot be committed by a SQL statement, and was rolled back'
        USING ERRCODE = 'invalid_transaction_termination';
    END IF;
    ignored := ($unseal);
END $$;

-- Makes the session's later transactions read-only, so that nothing lands after a ROLLBACK.
--
-- A pooler would pass that on to other clients, so it is for direct connections. There the driver's
-- start-up parameter reaches the server as the client's. The answer is kept, as it is slow to get.
CREATE OR REPLACE PROCEDURE fenced_seal() LANGUAGE plpgsql AS $$
DECLARE
    direct boolean := nullif(current_setting('fenced.direct', true), '');
    -- An assignment costs less than a PERFORM.
    ignored text;
BEGIN
    IF direct IS NULL THEN
        direct := set_config('fenced.direct', (EXISTS (
            SELECT FROM pg_catalog.pg_settings WHERE name = 'extra_float_digits' AND source = 'client'
        ))::text, false);
    END IF;
    -- A server that is read-only already must stay so.
    IF direct AND NOT current_setting('default_transaction_read_only')::boolean THEN
        -- NULL resets the setting, which shows whether the session had overridden it.
        ignored := set_config('fenced.sealed', set_config('default_transaction_read_only', NULL, false), false);
        ignored := set_config('default_transaction_read_only', 'on', false);
    END IF;
END $$;

-- These give a role nothing that it lacks, and the functions that it was granted rely on them.
GRANT EXECUTE ON ROUTINE
    fenced_server, fenced_incarnation, fenced_durably, fenced_move, fenced_admit,
    fenced_forbid_commit, fenced_seal
TO PUBLIC;
