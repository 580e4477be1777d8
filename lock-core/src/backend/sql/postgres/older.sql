-- What only version 1 calls. Its clients look for these names, and its grants list them.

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

CREATE OR REPLACE FUNCTION fenced_lock_join(
    space text, me bytea, steps text[], names bytea[], grants bytea[]
) RETURNS SETOF fenced_lock_view LANGUAGE plpgsql AS $$
BEGIN RETURN QUERY SELECT * FROM fenced_lock_exchange(space, me, steps, names, grants); END $$;

CREATE OR REPLACE FUNCTION fenced_lock_leave(
    space text, me bytea, steps text[], names bytea[], grants bytea[]
) RETURNS SETOF fenced_lock_view LANGUAGE plpgsql AS $$
BEGIN RETURN QUERY SELECT * FROM fenced_lock_exchange(space, me, steps, names, grants); END $$;

-- A call that began before the upgrade can still reach these two. Its client sends the ops again.
CREATE OR REPLACE FUNCTION fenced_lock_step(
    space text, me bytea, step text, wanted bytea, asker bytea, serial bigint
) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN RAISE lock_not_available; END $$;

CREATE OR REPLACE FUNCTION fenced_lock_hand_on(
    space text, me bytea, wanted bytea, vacated bigint, drawn bigint
) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN RAISE lock_not_available; END $$;
