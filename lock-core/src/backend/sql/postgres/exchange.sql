-- Carries out ops, with no name twice. Returns a row for each, or none if the lease `me` is over.
-- Steps that are all 'look' are answered as checks are, and lock and change nothing.
--
-- Each statement serves all the names, and runs only if one needs it.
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
    -- A crash may undo a lease's own exchange if it grants nothing. This assumes that the client
    -- compares its entries with the server's: it releases one that came back, and joins again for
    -- one that went. Any later grant flushes the exchange with it, as does reading the watermark.
    losable boolean := me <> '';
    todo record;
    taken integer := 0;
    freed integer := 0;
    again boolean;
    told_me boolean;
    clock bigint;
    boosted bigint;
    serial bigint;
    drawn bigint;
BEGIN
    IF writes THEN
        -- Locks are awaited in one order, so there is no deadlock. Sets that overlap take turns,
        -- and so stand in the same order in every queue.
        BEGIN
            SET LOCAL lock_timeout = '50ms';
            IF cardinality(steps) > most THEN
                PERFORM pg_advisory_xact_lock(fenced_lock_key(space, ''));
            ELSE
                PERFORM pg_advisory_xact_lock_shared(fenced_lock_key(space, ''));
                PERFORM pg_advisory_xact_lock(key)
                FROM (SELECT fenced_lock_key(space, unnest(names)) AS key ORDER BY 1) AS keys;
            END IF;
            SET LOCAL lock_timeout = '250ms';
        EXCEPTION WHEN lock_not_available THEN
            -- Someone is stuck. The names that they do not have go ahead.
            PERFORM pg_advisory_xact_lock_shared(fenced_lock_key(space, ''));
            DECLARE
                room integer := most;
            BEGIN
                FOR i IN 1..cardinality(steps) LOOP
                    IF room > 0 AND pg_try_advisory_xact_lock(fenced_lock_key(space, names[i])) THEN
                        room := room - 1;
                    ELSE
                        steps[i] := 'blocked';
                    END IF;
                END LOOP;
            END;
        END;
        PERFORM fenced_lock_durably(), pg_advisory_xact_lock_shared(fenced_lock_key('', me));
    END IF;

    clock := fenced_lock_clock();
    SELECT coalesce((SELECT boost FROM fenced_issuers WHERE namespace = space), 0) INTO boosted
    WHERE me = '' OR (SELECT expires FROM fenced_leases WHERE id = me) > clock;
    IF NOT FOUND THEN
        RETURN;
    END IF;

    -- Goes round again if a name changed hands or fell free, and its op needs to see that.
    LOOP
        -- Takes the names that are free, and frees those that no one waits for. The statements
        -- after these take long to start, and most exchanges need none of them.
        IF steps && '{join,try}' THEN
            -- Drawn with the names locked, it is above that of each free one's every earlier grant.
            serial := nextval('fenced_lock_numbers');
            drawn := serial + boosted;
            INSERT INTO fenced_locks SELECT wanted, space, serial, asker, me, clock, drawn
            FROM (SELECT unnest(steps), unnest(names), unnest(grants)) AS op (step, wanted, asker)
            WHERE step IN ('join', 'try')
                AND (SELECT true FROM fenced_locks WHERE name = wanted AND namespace = space) IS NULL;
            GET DIAGNOSTICS taken = ROW_COUNT;
            losable := losable AND taken = 0;
        END IF;
        IF 'release' = ANY (steps) THEN
            DELETE FROM fenced_locks WHERE ctid = ANY (ARRAY(
                SELECT (
                    SELECT ctid FROM fenced_locks
                    WHERE name = wanted AND namespace = space AND grant_id = asker AND NOT queued
                    FOR UPDATE SKIP LOCKED)
                FROM (SELECT unnest(steps), unnest(names), unnest(grants)) AS op (step, wanted, asker)
                WHERE step = 'release'));
            GET DIAGNOSTICS freed = ROW_COUNT;
        END IF;
        IF taken + freed = cardinality(steps) THEN
            IF losable THEN
                SET LOCAL synchronous_commit = off;
            END IF;
            RETURN QUERY
            SELECT NULL::integer, CASE WHEN step <> 'release' THEN asker END, NULL::bytea,
                CASE WHEN step <> 'release' THEN drawn END, NULL::bigint, NULL::bigint, NULL::bigint
            FROM (SELECT unnest(steps), unnest(grants)) AS op (step, asker);
            RETURN;
        END IF;

        -- Decides on each op's deed, and locks the rows that are to change. OFFSET 0 keeps a
        -- subquery from being run once for each use of its columns.
        SELECT
            array_agg(CASE
                WHEN deed = 'blocked' THEN (1, NULL, NULL, NULL, NULL, NULL, NULL)::fenced_lock_view
                WHEN deed = 'vacate' THEN NULL
                WHEN holder = asker OR lease = me
                    THEN (NULL, holder, lease, number, held_for, remains, spot - head)::fenced_lock_view
                WHEN spot IS NOT NULL
                    THEN (NULL, NULL, NULL, NULL, held_for, remains, spot - head)::fenced_lock_view
            END ORDER BY n) AS views,
            array_agg(asker) FILTER (WHERE step = 'release' AND deed IN ('stay', 'evict')) AS leaving,
            array_agg(address) FILTER (WHERE deed IN ('vacate', 'evict')) AS vacated,
            array_agg(wanted) FILTER (WHERE deed = 'mend') AS headless,
            bool_or(deed IN ('take', 'evict', 'mend')) AS unsettled,
            array_agg(address) FILTER (WHERE deed = 'queue' AND NOT queued) AS unqueued,
            array_agg(wanted) FILTER (WHERE deed = 'queue') AS held_names,
            array_agg(asker) FILTER (WHERE deed = 'queue') AS joiners,
            array_agg(spot) FILTER (WHERE deed = 'queue') AS spots
        INTO todo
        FROM (
            SELECT *, CASE
                WHEN step IN ('blocked', 'look') THEN step
                WHEN address IS NULL THEN CASE
                    WHEN step IN ('join', 'try') THEN 'take'
                    WHEN spot IS NOT NULL THEN 'mend'
                    ELSE 'stay'
                END
                WHEN step IN ('join', 'try') AND holder = asker THEN 'stay'
                -- A name that is `queued` cannot be freed meanwhile, so a join needs no row.
                WHEN (step = 'release' OR remains <= 0 OR (step = 'join' AND NOT queued))
                    AND address IS DISTINCT FROM
                        (SELECT ctid FROM fenced_locks WHERE ctid = address FOR UPDATE SKIP LOCKED)
                    THEN 'blocked'
                WHEN step = 'release' AND holder = asker THEN 'vacate'
                WHEN remains <= 0 AND NOT fenced_lock_lives(lease) THEN 'evict'
                WHEN step = 'join' THEN 'queue'
                ELSE 'stay'
            END AS deed
            FROM (
                SELECT op.*, l.ctid AS address, l.grant_id AS holder, l.lease, l.number, l.queued,
                    coalesce(l.place, 0) AS head, clock - l.since AS held_for,
                    CASE WHEN l.lease IS NOT NULL AND (step <> 'release' OR l.grant_id <> asker) THEN
                        coalesce((SELECT expires FROM fenced_leases WHERE id = l.lease) - clock, 0)
                    END AS remains,
                    CASE
                        WHEN l.grant_id = asker THEN NULL
                        WHEN step = 'join' AND l.queued THEN 1 + coalesce((
                            SELECT w.place FROM fenced_waiters w
                            WHERE w.name = wanted AND w.namespace = space AND w.place > l.place
                            ORDER BY w.place DESC LIMIT 1
                        ), l.place)
                        WHEN step = 'join' THEN 1 + l.place
                        WHEN step IN ('check', 'look')
                            THEN (SELECT place FROM fenced_waiters WHERE grant_id = asker)
                    END AS spot
                FROM unnest(steps, names, grants) WITH ORDINALITY AS op (step, wanted, asker, n)
                LEFT JOIN LATERAL (
                    SELECT ctid, * FROM fenced_locks WHERE name = wanted AND namespace = space OFFSET 0
                ) AS l ON true
                OFFSET 0
            ) AS seen
            OFFSET 0
        ) AS decided;
        EXIT WHEN NOT writes;
        again := todo.unsettled;

        IF todo.leaving IS NOT NULL THEN
            DELETE FROM fenced_waiters WHERE grant_id = ANY (todo.leaving);
        END IF;

        -- Someone has deleted a holder's row by hand. Its queue gets a dead holder to succeed.
        IF todo.headless IS NOT NULL THEN
            INSERT INTO fenced_locks SELECT unnest(todo.headless), space, 0, '', '', 0, 0, true;
        END IF;

        -- Gives each name to its first live waiter, or frees it. Dead waiters before that one go.
        IF todo.vacated IS NOT NULL THEN
            -- Drawn with the rows locked, it is above that of each name's every earlier grant.
            drawn := nextval('fenced_lock_numbers') + boosted;
            WITH gone AS (
                DELETE FROM fenced_locks WHERE ctid = ANY (todo.vacated)
                RETURNING name, place, queued
            ), heirs AS (
                SELECT gone.name, gone.place AS head, heir.*
                FROM gone LEFT JOIN LATERAL (
                    SELECT w.ctid AS address, w.place, w.grant_id, w.lease FROM fenced_waiters w
                    WHERE w.name = gone.name AND w.namespace = space AND w.place > gone.place
                        AND (SELECT expires FROM fenced_leases WHERE id = w.lease) > clock
                    ORDER BY w.place LIMIT 1
                ) AS heir ON true
                WHERE gone.queued
            ), served AS (
                DELETE FROM fenced_waiters WHERE ctid = ANY (ARRAY(
                    SELECT address FROM heirs WHERE place = head + 1
                    UNION ALL
                    SELECT passed.ctid FROM heirs, LATERAL (
                        SELECT w.ctid FROM fenced_waiters w
                        WHERE w.name = heirs.name AND w.namespace = space AND w.place > head
                            AND w.place <= coalesce(heirs.place, 9223372036854775807)
                        OFFSET 0
                    ) AS passed
                    WHERE place IS DISTINCT FROM head + 1))
            ), granted AS (
                INSERT INTO fenced_locks
                SELECT name, space, place, grant_id, lease, clock, drawn, true
                FROM heirs WHERE place IS NOT NULL
            )
            -- A notification has room for 240 grants. An older client reads one from each.
            SELECT bool_or(lease = me), count(fenced_lock_tell(
                me, lease, substring(ids FROM start FOR size), drawn))
            INTO told_me
            FROM (
                SELECT lease, string_agg(grant_id, '') AS ids, (
                    SELECT CASE position('"hears_sets":true' IN holder) WHEN 0 THEN 16 ELSE 16 * 240 END
                    FROM fenced_leases WHERE id = lease
                ) AS size
                FROM heirs WHERE place IS NOT NULL GROUP BY lease
            ) AS news, generate_series(1, length(ids), size) AS start;
            losable := losable AND told_me IS NULL;
            again := again OR told_me IS TRUE;
        END IF;
        EXIT WHEN NOT again;
    END LOOP;

    IF todo.unqueued IS NOT NULL THEN
        UPDATE fenced_locks SET queued = true WHERE ctid = ANY (todo.unqueued);
    END IF;
    IF todo.joiners IS NOT NULL THEN
        INSERT INTO fenced_waiters
        SELECT unnest(todo.held_names), space, unnest(todo.spots), unnest(todo.joiners), me, clock;
    END IF;
    IF losable THEN
        SET LOCAL synchronous_commit = off;
    END IF;

    RETURN QUERY SELECT * FROM unnest(todo.views);
END $$;
