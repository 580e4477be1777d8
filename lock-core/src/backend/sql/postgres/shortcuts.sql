-- A lone join or release, as fenced_lock_exchange would carry it out. Each handles the two usual
-- cases in the fewest statements, and leaves the rest to that function. Under contention they take
-- no lock in common, so a hand-off does not wait for a newcomer's commit. Without them a contended
-- name changes hands a third less often.

CREATE OR REPLACE FUNCTION fenced_lock_join(
    space text, me bytea, steps text[], names bytea[], grants bytea[]
) RETURNS SETOF fenced_lock_view LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET lock_timeout = '250ms' AS $$
DECLARE
    wanted constant bytea := names[1];
    asker constant bytea := grants[1];
    seen fenced_lock_view;
    serial bigint;
    head bigint;
    tail bigint;
BEGIN
    PERFORM fenced_lock_durably(),
        pg_advisory_xact_lock_shared(fenced_lock_key(space, '')),
        pg_advisory_xact_lock_shared(fenced_lock_key('', me)),
        pg_advisory_xact_lock(fenced_lock_key(space, wanted));
    serial := nextval('fenced_lock_numbers');

    -- The name is free.
    INSERT INTO fenced_locks
    SELECT wanted, space, serial, asker, me, fenced_lock_clock(),
        serial + coalesce((SELECT boost FROM fenced_issuers WHERE namespace = space), 0)
    FROM fenced_leases WHERE id = me AND expires > fenced_lock_clock()
        AND NOT EXISTS (SELECT FROM fenced_locks WHERE name = wanted AND namespace = space)
    RETURNING grant_id, number INTO seen.holder, seen.holder_number;
    IF FOUND THEN
        RETURN NEXT seen;
        RETURN;
    END IF;

    -- It has a queue, and so cannot be freed while its lock is held here.
    SELECT fenced_lock_clock() - l.since,
        (SELECT expires FROM fenced_leases WHERE id = l.lease) - fenced_lock_clock(),
        l.place,
        (SELECT max(w.place) FROM fenced_waiters w
         WHERE w.name = wanted AND w.namespace = space AND w.place > l.place)
    INTO seen.held_for, seen.expires_in, head, tail
    FROM fenced_locks l WHERE l.name = wanted AND l.namespace = space AND l.queued
        AND (SELECT expires FROM fenced_leases WHERE id = me) > fenced_lock_clock();
    IF seen.expires_in > 0 THEN
        tail := 1 + coalesce(tail, head);
        INSERT INTO fenced_waiters VALUES (wanted, space, tail, asker, me, fenced_lock_clock());
        seen.behind := tail - head;
        -- See `losable` in fenced_lock_exchange.
        SET LOCAL synchronous_commit = off;
        RETURN NEXT seen;
        RETURN;
    END IF;

    RETURN QUERY SELECT * FROM fenced_lock_exchange(space, me, steps, names, grants);
END $$;

CREATE OR REPLACE FUNCTION fenced_lock_leave(
    space text, me bytea, steps text[], names bytea[], grants bytea[]
) RETURNS SETOF fenced_lock_view LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET lock_timeout = '250ms' AS $$
DECLARE
    wanted constant bytea := names[1];
    asker constant bytea := grants[1];
    durable constant text := fenced_lock_durably();
    seen fenced_lock_view;
    head bigint;
BEGIN
    -- No one waits.
    DELETE FROM fenced_locks
    WHERE name = wanted AND namespace = space AND grant_id = asker AND NOT queued;
    IF FOUND THEN
        -- See `losable` in fenced_lock_exchange.
        IF me <> '' THEN
            SET LOCAL synchronous_commit = off;
        END IF;
        RETURN NEXT seen;
        RETURN;
    END IF;

    -- The very next place has a live waiter.
    PERFORM pg_advisory_xact_lock_shared(fenced_lock_key(space, ''));
    SELECT place INTO head FROM fenced_locks
    WHERE name = wanted AND namespace = space AND grant_id = asker FOR UPDATE SKIP LOCKED;
    DELETE FROM fenced_waiters w USING fenced_leases l
    WHERE w.name = wanted AND w.namespace = space AND w.place = head + 1
        AND l.id = w.lease AND l.expires > fenced_lock_clock()
    RETURNING w.grant_id, w.lease, l.expires - fenced_lock_clock()
    INTO seen.holder, seen.holder_lease, seen.expires_in;
    IF FOUND THEN
        UPDATE fenced_locks
        SET place = head + 1, grant_id = seen.holder, lease = seen.holder_lease,
            since = fenced_lock_clock(), number = fenced_lock_draw(space)
        WHERE name = wanted AND namespace = space
        RETURNING number INTO seen.holder_number;
        PERFORM fenced_lock_tell(me, seen.holder_lease, seen.holder, seen.holder_number);
        RETURN NEXT seen;
        RETURN;
    END IF;

    RETURN QUERY SELECT * FROM fenced_lock_exchange(space, me, steps, names, grants);
END $$;
