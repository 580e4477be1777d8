-- Carries out ops, with no name twice. Returns a row for each, or none if the lease `me` is over.
-- Steps that are all 'look' are answered as checks are, and lock and change nothing.
--
-- Each statement serves all the names, and passes over a row that someone else has locked. The last
-- one reads what has come of each op, and has those that were passed over sent again.
CREATE OR REPLACE FUNCTION fenced_lock_exchange(
    space text, me bytea, steps text[], names bytea[], grants bytea[]
) RETURNS SETOF fenced_lock_view
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off SET lock_timeout = '250ms' AS $$
DECLARE
    -- By default the server's lock table has this many places for each connection.
    most constant integer := 64;
    writes constant boolean := steps[1] <> 'look';
    -- A lone release takes its name only if it has to, so that a hand-off waits for no newcomer.
    is_hasty boolean := steps = '{release}';
    -- A crash may undo a lease's own exchange if it grants nothing. This assumes that the client
    -- compares its entries with the server's: it releases one that came back, and joins again for
    -- one that went. Any later grant flushes the exchange with it, as does reading the watermark.
    losable boolean := me <> '';
    taken integer := 0;
    freed integer := 0;
    handed integer := 0;
    -- Whether the outcome is known without a look.
    is_answered boolean := false;
    -- Whether an heir is on the caller's lease, and so hears from the reply.
    is_mine boolean := false;
    -- The rows, locked, whose holders are leaving or dead.
    vacated tid[] := '{}';
    room integer;
    news record;
    answer fenced_lock_view;
    clock bigint;
    boosted bigint;
    taken_as bigint;
    drawn bigint;
    -- An assignment costs less than a PERFORM.
    ignored text;
BEGIN
    IF cardinality(steps) > 1 AND writes THEN
        -- Locks are awaited in one order, so there is no deadlock. Sets that overlap take turns,
        -- and so stand in the same order in every queue.
        BEGIN
            ignored := set_config('lock_timeout', '50ms', true);
            IF cardinality(steps) > most THEN
                ignored := pg_advisory_xact_lock(fenced_lock_key(space, ''));
            ELSE
                ignored := pg_advisory_xact_lock_shared(fenced_lock_key(space, ''));
                PERFORM pg_advisory_xact_lock(key)
                FROM (SELECT fenced_lock_key(space, unnest(names)) AS key ORDER BY 1) AS keys;
            END IF;
            ignored := concat(set_config('lock_timeout', '250ms', true),
                pg_advisory_xact_lock_shared(fenced_lock_key('', me)));
        EXCEPTION WHEN lock_not_available THEN
            -- Someone is stuck. The names that they do not have go ahead.
            PERFORM pg_advisory_xact_lock_shared(fenced_lock_key(space, '')),
                pg_advisory_xact_lock_shared(fenced_lock_key('', me));
            room := most;
            FOR i IN 1..cardinality(steps) LOOP
                IF room > 0 AND pg_try_advisory_xact_lock(fenced_lock_key(space, names[i])) THEN
                    room := room - 1;
                ELSE
                    steps[i] := 'blocked';
                END IF;
            END LOOP;
        END;
    ELSIF writes AND NOT is_hasty THEN
        ignored := concat(pg_advisory_xact_lock_shared(fenced_lock_key(space, '')),
            pg_advisory_xact_lock(fenced_lock_key(space, names[1])),
            pg_advisory_xact_lock_shared(fenced_lock_key('', me)));
    END IF;

    IF NOT is_hasty THEN
        clock := fenced_lock_clock();
        SELECT coalesce((SELECT boost FROM fenced_issuers WHERE namespace = space), 0) INTO boosted
        WHERE me = '' OR (SELECT expires FROM fenced_leases WHERE id = me) > clock;
        IF NOT FOUND THEN
            RETURN;
        END IF;
    END IF;

    -- Takes the names that are free.
    IF steps && '{join,try}' THEN
        -- Drawn with the names locked, it is above that of each free one's every earlier grant.
        taken_as := nextval('fenced_lock_numbers') + boosted;
        INSERT INTO fenced_locks SELECT wanted, space, taken_as - boosted, asker, me, clock, taken_as
        FROM (SELECT unnest(steps), unnest(names), unnest(grants)) AS op (step, wanted, asker)
        WHERE step IN ('join', 'try')
            AND (SELECT true FROM fenced_locks WHERE name = wanted AND namespace = space) IS NULL;
        GET DIAGNOSTICS taken = ROW_COUNT;
        losable := losable AND taken = 0;
    END IF;

    WHILE writes LOOP
        -- Holders leave. That frees the names that no one waits for, and most exchanges end here.
        IF 'release' = ANY (steps) THEN
            vacated := ARRAY(
                SELECT own.ctid
                FROM (SELECT unnest(steps), unnest(names), unnest(grants)) AS op (step, wanted, asker),
                LATERAL (
                    SELECT ctid FROM fenced_locks WHERE name = wanted AND namespace = space AND grant_id = asker
                    FOR UPDATE SKIP LOCKED
                ) AS own
                WHERE step = 'release');
            DELETE FROM fenced_locks WHERE ctid = ANY (vacated) AND NOT queued;
            GET DIAGNOSTICS freed = ROW_COUNT;
        END IF;
        is_answered := taken + freed = cardinality(steps);
        EXIT WHEN is_answered;

        IF is_hasty THEN
            ignored := pg_advisory_xact_lock_shared(fenced_lock_key(space, ''));
            clock := fenced_lock_clock();
        ELSIF cardinality(vacated) < cardinality(array_positions(steps, 'release')) THEN
            -- Waiters leave.
            DELETE FROM fenced_waiters w WHERE grant_id = ANY (ARRAY(
                SELECT asker FROM (SELECT unnest(steps), unnest(grants)) AS op (step, asker)
                WHERE step = 'release'
            )) AND (
                SELECT EXISTS (SELECT FROM fenced_locks WHERE ctid = l.ctid FOR UPDATE SKIP LOCKED)
                FROM fenced_locks l WHERE name = w.name AND namespace = space
            ) IS NOT FALSE;
        END IF;

        -- Dead holders leave. A join just queues behind one, and its client then checks at once.
        IF steps && '{check,try}' THEN
            -- A queue whose holder's row was deleted by hand gets a dead holder to succeed.
            INSERT INTO fenced_locks SELECT name, space, 0, '', '', 0, 0, true
            FROM (SELECT unnest(steps), unnest(grants)) AS op (step, asker),
            LATERAL (SELECT name FROM fenced_waiters WHERE grant_id = asker OFFSET 0) AS w
            WHERE step = 'check'
                AND (SELECT true FROM fenced_locks WHERE name = w.name AND namespace = space) IS NULL;
            vacated := vacated || ARRAY(
                SELECT dead.ctid FROM (SELECT unnest(steps), unnest(names)) AS op (step, wanted), LATERAL (
                    SELECT ctid FROM fenced_locks WHERE name = wanted AND namespace = space AND CASE
                        WHEN (SELECT expires FROM fenced_leases WHERE id = lease) > clock THEN false
                        ELSE NOT fenced_lock_lives(lease)
                    END
                    FOR UPDATE SKIP LOCKED
                ) AS dead
                WHERE step IN ('check', 'try'));
        END IF;

        -- Gives each of their names to its first live waiter. The dead ones before that one go.
        IF cardinality(vacated) > freed THEN
            -- Drawn with the rows locked, it is above that of each name's every earlier grant.
            drawn := fenced_lock_draw(space);
            FOR news IN
                WITH served AS (
                    DELETE FROM fenced_waiters WHERE ctid = ANY (ARRAY(
                        SELECT passed.ctid FROM fenced_locks l, LATERAL (
                            SELECT ctid FROM fenced_waiters
                            WHERE name = l.name AND namespace = space AND place > l.place
                                AND place <= coalesce((
                                    SELECT place FROM fenced_waiters
                                    WHERE name = l.name AND namespace = space AND place > l.place
                                        AND (SELECT expires FROM fenced_leases WHERE id = lease) > clock
                                    ORDER BY place LIMIT 1
                                ), 9223372036854775807)
                            OFFSET 0
                        ) AS passed
                        WHERE l.ctid = ANY (vacated)))
                    RETURNING name, place, grant_id, lease
                ), heirs AS (
                    INSERT INTO fenced_locks SELECT name, space, place, grant_id, lease, clock, drawn, true
                    FROM served WHERE (SELECT expires FROM fenced_leases WHERE id = lease) > clock
                    ON CONFLICT (name, namespace) DO UPDATE SET place = excluded.place,
                        grant_id = excluded.grant_id, lease = excluded.lease, since = clock, number = drawn
                    RETURNING grant_id, lease
                )
                SELECT lease, string_agg(grant_id, '') AS ids, count(*) FROM heirs GROUP BY lease
            LOOP
                handed := handed + news.count;
                is_mine := is_mine OR news.lease = me;
                losable := false;
                -- A notification has room for 240 grants. An older client reads one from each.
                room := 16;
                IF news.count > 1 THEN
                    SELECT CASE WHEN bool_or(position('"hears_sets":true' IN holder) > 0) THEN 16 * 240 ELSE 16 END
                    INTO room FROM fenced_leases WHERE id = news.lease;
                END IF;
                FOR start IN 1..length(news.ids) BY room LOOP
                    ignored := fenced_lock_tell(me, news.lease, substr(news.ids, start, room), drawn);
                END LOOP;
            END LOOP;
        END IF;

        EXIT WHEN handed > 0 OR NOT is_hasty;
        ignored := pg_advisory_xact_lock(fenced_lock_key(space, names[1]));
        is_hasty := false;
    END LOOP;

    IF NOT is_answered THEN
        -- Frees the names that had no heir. The others' rows have moved.
        IF cardinality(vacated) > freed + handed THEN
            DELETE FROM fenced_locks WHERE ctid = ANY (vacated);
        END IF;
        is_answered := taken + cardinality(vacated) = cardinality(steps) AND NOT is_mine
            AND steps <@ '{join,release}';
    END IF;

    IF 'join' = ANY (steps) AND NOT is_answered THEN
        -- A name that is `queued` cannot be freed meanwhile, so a join needs no lock on its row.
        UPDATE fenced_locks SET queued = true WHERE ctid = ANY (ARRAY(
            SELECT (
                SELECT ctid FROM fenced_locks
                WHERE name = wanted AND namespace = space AND grant_id <> asker AND NOT queued
                FOR UPDATE SKIP LOCKED)
            FROM (SELECT unnest(steps), unnest(names), unnest(grants)) AS op (step, wanted, asker)
            WHERE step = 'join'));
        INSERT INTO fenced_waiters
        SELECT wanted, space, 1 + coalesce((
            SELECT place FROM fenced_waiters WHERE name = wanted AND namespace = space AND place > l.place
            ORDER BY place DESC LIMIT 1
        ), l.place), asker, me, clock
        FROM (SELECT unnest(steps), unnest(names), unnest(grants)) AS op (step, wanted, asker),
        LATERAL (
            SELECT place FROM fenced_locks
            WHERE name = wanted AND namespace = space AND grant_id <> asker AND queued OFFSET 0
        ) AS l
        WHERE step = 'join';
    END IF;

    IF writes THEN
        ignored := CASE WHEN losable THEN set_config('synchronous_commit', 'off', true)
            ELSE fenced_lock_durably() END;
    END IF;

    IF is_answered THEN
        FOR i IN 1..cardinality(steps) LOOP
            answer.holder := CASE WHEN steps[i] <> 'release' THEN grants[i] END;
            answer.holder_number := taken_as;
            RETURN NEXT answer;
        END LOOP;
        RETURN;
    END IF;
    -- The first column says that an op was passed over, or has still to take the name that it freed.
    RETURN QUERY
    SELECT CASE step
            WHEN 'look' THEN false
            WHEN 'release' THEN holder = asker OR spot IS NOT NULL
            WHEN 'join' THEN holder IS DISTINCT FROM asker AND spot IS NULL
            WHEN 'try' THEN (remains > 0) IS NOT TRUE
            WHEN 'check' THEN spot IS NOT NULL AND (remains > 0) IS NOT TRUE
            ELSE true
        END::integer, holder, lease, number, clock - since, remains, spot - coalesce(place, 0)
    FROM (
        SELECT step, asker, l.grant_id AS holder, l.lease, l.number, l.since, l.place,
            (SELECT expires FROM fenced_leases WHERE id = l.lease) - clock AS remains,
            (SELECT place FROM fenced_waiters WHERE grant_id = asker) AS spot
        FROM (SELECT unnest(steps), unnest(names), unnest(grants)) AS op (step, wanted, asker)
        LEFT JOIN LATERAL (
            SELECT * FROM fenced_locks WHERE name = wanted AND namespace = space OFFSET 0
        ) AS l ON true
        OFFSET 0
    ) AS seen;
END $$;
