-- These functions expect READ COMMITTED. Their plans are made once, often while the tables are
-- empty, so they rule out all but index scans.
--
-- They promise one holder for a name, and a number above that of its every earlier grant. Five
-- locks see to that, each held until the commit. Beside each is what would happen without it.
--
-- 1. The name: the advisory lock (namespace, name), taken to take the name or add to its queue.
--        A draws 7 and stalls. B draws 8, takes the name and frees it. A takes the name with 7.
--    Freeing a name that is `queued` takes it too.
--        A joins behind the holder H, and has not committed. H sees no waiter and frees the name.
--        B takes it, ahead of A.
--    Whoever has a name also shares the issuer. So an exchange of many names takes the issuer
--    exclusively in their place, and has them all.
--
-- 2. The name's row in fenced_locks, locked to pass the name on, free it or take from its queue.
--        H releases, and picks the waiter W. A finds H expired, and picks W too. W is told of two
--        grants, and the second is written over whoever holds the name by then.
--    The number for a name that is held is drawn only once its row is locked.
--        A has the name and draws 7. H's lone release passes the name to W with 8. A finds W
--        expired, and takes the name with 7.
--    A lone release takes the row first, and the name only if it has to. So whoever has the name
--    skips a locked row, and its op is sent again.
--        H has the row and waits for the name. A has the name and waits for the row.
--
-- 3. The issuer: the advisory lock (namespace, ''), shared to draw a number, and exclusive to read
--    or lift the issuer.
--        A draws 7 and has not committed. A pruner reads the watermark 7, sees no entry, and
--        drops the fences up to 7. A commits a grant that is at the watermark and was not listed.
--
-- 4. The lease: the advisory lock ('', lease), shared to add an entry, and exclusive to end it.
--        A finds its lease live. A's close finds no entry and deletes the lease. A's insert
--        commits, and no sweep ever comes for that row.
--
-- 5. The lease's row in fenced_leases, locked to renew it and, if it looks expired, to judge it.
--        H renews just in time, and has not committed. A reads the old expiry, which has passed,
--        and takes the name. H commits, and counts on another TTL.

CREATE OR REPLACE FUNCTION fenced_lock_key(text, bytea) RETURNS bigint LANGUAGE sql IMMUTABLE
AS $$ SELECT hashtextextended($1 || '/' || encode($2, 'hex'), 112585829442916) $$;

-- now() stands still while a statement waits.
CREATE OR REPLACE FUNCTION fenced_lock_clock() RETURNS bigint LANGUAGE sql
AS $$ SELECT (date_part('epoch', clock_timestamp()) * 1000)::bigint $$;

-- A commit that a crash undid would let a number be issued twice, or a lease end early.
CREATE OR REPLACE FUNCTION fenced_lock_durably() RETURNS text LANGUAGE sql AS $$
    SELECT CASE current_setting('synchronous_commit')
        WHEN 'off' THEN set_config('synchronous_commit', 'on', true)
    END
$$;

CREATE OR REPLACE FUNCTION fenced_lock_renew(me bytea, ttl bigint) RETURNS integer
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
    PERFORM fenced_lock_durably();
    -- The clock is read after any wait for the row.
    PERFORM FROM fenced_leases WHERE id = me FOR UPDATE;
    UPDATE fenced_leases SET expires = fenced_lock_clock() + ttl
    WHERE id = me AND expires > fenced_lock_clock();
    RETURN FOUND::integer;
END $$;

CREATE OR REPLACE FUNCTION fenced_lock_lives(lease bytea) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    until bigint;
BEGIN
    SELECT expires INTO until FROM fenced_leases WHERE id = lease;
    IF until <= fenced_lock_clock() THEN
        -- A renewal that came just in time may not have committed yet.
        SELECT expires INTO until FROM fenced_leases WHERE id = lease FOR SHARE;
    END IF;
    RETURN coalesce(until > fenced_lock_clock(), false);
END $$;

CREATE OR REPLACE FUNCTION fenced_lock_draw(space text) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN nextval('fenced_lock_numbers')
        + coalesce((SELECT boost FROM fenced_issuers WHERE namespace = space), 0);
END $$;

-- Announces grants that share a number. The caller's own waiters learn from the reply.
CREATE OR REPLACE FUNCTION fenced_lock_tell(me bytea, lease bytea, grant_id bytea, number bigint)
RETURNS boolean LANGUAGE sql AS $$
    SELECT CASE WHEN lease <> me THEN
        pg_notify('fenced_' || encode(lease, 'hex'), encode(grant_id, 'hex') || ' ' || number::text) IS NULL
    END
$$;

-- Ends a lease and frees up to `most` of its names that no one waits for. Returns how many.
CREATE OR REPLACE FUNCTION fenced_lock_end(ended bytea, most bigint) RETURNS bigint
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET lock_timeout = '1s' AS $$
DECLARE
    freed bigint;
BEGIN
    PERFORM fenced_lock_durably(), pg_advisory_xact_lock(fenced_lock_key('', ended));
    UPDATE fenced_leases SET expires = 0 WHERE id = ended;

    DELETE FROM fenced_locks WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM fenced_locks WHERE lease = ended AND NOT queued
        LIMIT most FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS freed = ROW_COUNT;

    DELETE FROM fenced_leases WHERE id = ended
        AND NOT EXISTS (SELECT FROM fenced_locks WHERE lease = ended)
        AND NOT EXISTS (SELECT FROM fenced_waiters WHERE lease = ended);
    RETURN freed;
END $$;

-- Lifts a namespace's issuer to at least `floor`, and returns where it stands.
CREATE OR REPLACE FUNCTION fenced_lock_raise(space text, floor bigint) RETURNS bigint
LANGUAGE plpgsql SET lock_timeout = '5s' AS $$
DECLARE
    serial bigint;
    boosted bigint;
BEGIN
    -- Waits for every exchange that has drawn a number and not yet committed.
    PERFORM fenced_lock_durably(), pg_advisory_xact_lock(fenced_lock_key(space, ''));
    SELECT last_value - (NOT is_called)::integer INTO serial FROM fenced_lock_numbers;
    -- Written even if unchanged: the commit then flushes the sequence's position too.
    INSERT INTO fenced_issuers AS issuer VALUES (space, greatest(floor - serial, 0))
    ON CONFLICT (namespace) DO UPDATE SET boost = greatest(issuer.boost, excluded.boost)
    RETURNING boost INTO boosted;
    RETURN serial + boosted;
END $$;
