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

CREATE OR REPLACE FUNCTION fenced_lock_look(space text, wanted bytea, asker bytea)
RETURNS SETOF fenced_lock_view
LANGUAGE plpgsql ROWS 1
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT 0, l.grant_id, l.lease, l.number, fenced_lock_clock() - l.since,
        (SELECT expires FROM fenced_leases WHERE id = l.lease) - fenced_lock_clock(),
        (SELECT w.place - coalesce(l.place, 0) FROM fenced_waiters w WHERE w.grant_id = asker)
    FROM (SELECT) AS always
    LEFT JOIN fenced_locks l ON l.name = wanted AND l.namespace = space;
END $$;

CREATE OR REPLACE FUNCTION fenced_lock_draw(space text) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN nextval('fenced_lock_numbers')
        + coalesce((SELECT boost FROM fenced_issuers WHERE namespace = space), 0);
END $$;

-- Announces a grant. The caller's own waiter learns from the reply.
CREATE OR REPLACE FUNCTION fenced_lock_tell(me bytea, lease bytea, grant_id bytea, number bigint)
RETURNS boolean LANGUAGE sql AS $$
    SELECT CASE WHEN lease <> me THEN
        pg_notify('fenced_' || encode(lease, 'hex'), encode(grant_id, 'hex') || ' ' || number::text) IS NULL
    END
$$;

-- Gives a name to its first live waiter past the place `vacated`, or frees it. Returns whether it
-- is held.
CREATE OR REPLACE FUNCTION fenced_lock_hand_on(
    space text, me bytea, wanted bytea, vacated bigint, drawn bigint
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    heir fenced_waiters;
BEGIN
    SELECT * INTO heir FROM fenced_waiters w
    WHERE name = wanted AND namespace = space AND place > vacated
        AND (SELECT expires FROM fenced_leases WHERE id = w.lease) > fenced_lock_clock()
    ORDER BY place LIMIT 1;

    DELETE FROM fenced_waiters
    WHERE name = wanted AND namespace = space
        AND place > vacated AND place <= coalesce(heir.place, 9223372036854775807);
    DELETE FROM fenced_locks WHERE name = wanted AND namespace = space;
    IF heir.place IS NULL THEN
        RETURN false;
    END IF;

    INSERT INTO fenced_locks
    VALUES (wanted, space, heir.place, heir.grant_id, heir.lease, fenced_lock_clock(), drawn, true);
    PERFORM fenced_lock_tell(me, heir.lease, heir.grant_id, drawn);
    RETURN true;
END $$;

-- Carries out one op on a name that is contended. Returns false if its row is locked.
CREATE OR REPLACE FUNCTION fenced_lock_step(
    space text, me bytea, step text, wanted bytea, asker bytea, serial bigint
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    held fenced_locks;
    taken boolean;
    drawn bigint;
BEGIN
    SELECT * INTO held FROM fenced_locks WHERE name = wanted AND namespace = space
    FOR UPDATE SKIP LOCKED;
    taken := FOUND;
    IF NOT taken AND EXISTS (SELECT FROM fenced_locks WHERE name = wanted AND namespace = space) THEN
        RETURN false;
    END IF;
    -- Only now, as the name could change hands until its row was locked.
    drawn := fenced_lock_draw(space);

    IF step = 'release' AND held.grant_id IS DISTINCT FROM asker THEN
        DELETE FROM fenced_waiters WHERE grant_id = asker;
    END IF;
    IF (step = 'release' AND held.grant_id = asker) OR NOT fenced_lock_lives(held.lease) THEN
        taken := fenced_lock_hand_on(space, me, wanted, coalesce(held.place, 0), drawn);
    END IF;

    IF step IN ('join', 'try') AND NOT taken THEN
        INSERT INTO fenced_locks VALUES (wanted, space, serial, asker, me, fenced_lock_clock(), drawn);
    ELSIF step = 'join' THEN
        UPDATE fenced_locks SET queued = true WHERE name = wanted AND namespace = space AND NOT queued;
        INSERT INTO fenced_waiters
        SELECT wanted, space, 1 + greatest(l.place, (
            SELECT max(w.place) FROM fenced_waiters w
            WHERE w.name = wanted AND w.namespace = space AND w.place > l.place
        )), asker, me, fenced_lock_clock()
        FROM fenced_locks l WHERE l.name = wanted AND l.namespace = space;
    END IF;
    RETURN true;
END $$;

-- Carries out ops, with no name twice. Returns a row for each, or none if the lease `me` is over.
CREATE OR REPLACE FUNCTION fenced_lock_exchange(
    space text, me bytea, steps text[], names bytea[], grants bytea[]
) RETURNS SETOF fenced_lock_view
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_sort = off SET jit = off SET lock_timeout = '250ms' AS $$
DECLARE
    total constant integer := cardinality(steps);
    first constant text := steps[1];
    settled bytea[] := '{}';
    seen fenced_lock_view;
    live boolean;
    serial bigint;
    drawn bigint;
BEGIN
    PERFORM fenced_lock_durably(),
        pg_advisory_xact_lock_shared(fenced_lock_key(space, '')),
        pg_advisory_xact_lock_shared(fenced_lock_key('', me));

    -- A name is waited for only while no other is locked, so there is no deadlock, and only if
    -- there is nothing else to do, so that it holds up no other. The insert below can still wait
    -- for a lone release to commit, which is the flush that this transaction would queue behind.
    FOR i IN 1..total LOOP
        IF NOT pg_try_advisory_xact_lock(fenced_lock_key(space, names[i])) THEN
            steps[i] := 'blocked';
        END IF;
    END LOOP;
    IF 'blocked' = ALL (steps) THEN
        PERFORM pg_advisory_xact_lock(fenced_lock_key(space, names[1]));
        steps[1] := first;
    END IF;

    -- Drawn with the names locked, the number is above that of each one's every earlier grant.
    SELECT me = '' OR (SELECT expires FROM fenced_leases WHERE id = me) > fenced_lock_clock(),
        nextval('fenced_lock_numbers'),
        coalesce((SELECT boost FROM fenced_issuers WHERE namespace = space), 0)
    INTO live, serial, drawn;
    IF live IS NOT TRUE THEN
        RETURN;
    END IF;
    drawn := drawn + serial;

    -- Free names are taken by one statement, and names that no one waits for are freed by another.
    IF steps && '{join,try}' THEN
        WITH taken AS (
            INSERT INTO fenced_locks
            SELECT op.name, space, serial, op.grant_id, me, (SELECT fenced_lock_clock()), drawn
            FROM unnest(steps, names, grants) AS op (step, name, grant_id)
            WHERE op.step IN ('join', 'try')
            ON CONFLICT DO NOTHING RETURNING grant_id
        )
        SELECT ARRAY(SELECT grant_id FROM taken) INTO settled;
    END IF;
    IF 'release' = ANY (steps) THEN
        WITH freed AS (
            DELETE FROM fenced_locks WHERE ctid = ANY (ARRAY(
                SELECT l.ctid FROM unnest(steps, names, grants) AS op (step, name, grant_id), LATERAL (
                    SELECT ctid FROM fenced_locks
                    WHERE name = op.name AND namespace = space AND grant_id = op.grant_id AND NOT queued
                    FOR UPDATE SKIP LOCKED) l
                WHERE op.step = 'release'
            )) RETURNING grant_id
        )
        SELECT settled || ARRAY(SELECT grant_id FROM freed) INTO settled;
    END IF;

    FOR i IN 1..total LOOP
        seen := NULL;
        IF cardinality(settled) = total OR grants[i] = ANY (settled) THEN
            IF steps[i] <> 'release' THEN
                seen.holder := grants[i];
                seen.holder_number := drawn;
            END IF;
            RETURN NEXT seen;
        ELSIF steps[i] <> 'blocked'
            AND fenced_lock_step(space, me, steps[i], names[i], grants[i], serial)
        THEN
            RETURN QUERY SELECT * FROM fenced_lock_look(space, names[i], grants[i]);
        ELSE
            seen.blocked := 1;
            RETURN NEXT seen;
        END IF;
    END LOOP;
END $$;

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
