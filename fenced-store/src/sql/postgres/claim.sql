-- A commit that a crash could undo would let the previous holder back in, or a job run again.
CREATE OR REPLACE FUNCTION fenced_durably() RETURNS text LANGUAGE sql AS $$
    SELECT CASE current_setting('synchronous_commit')
        WHEN 'off' THEN set_config('synchronous_commit', 'on', true)
    END
$$;

-- Claims, or with a NULL grant revokes, and returns how many fences it moved. One that a transaction
-- is using is left as it was. The names are distinct, and come in byte order.
--
-- Here and in fenced_admit, a subquery that the planner cannot merge finds each row by its key, and
-- the update goes by ctid. A plain join would scan the whole namespace if the statistics had it small.
-- On the common path unnest is in the select list, where it needs no buffer.
CREATE OR REPLACE FUNCTION fenced_move(
    space text, names bytea[], numbers bigint[], grants bytea[], wait boolean
) RETURNS bigint
LANGUAGE plpgsql SET search_path FROM CURRENT SET lock_timeout = '500ms'
SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    here constant text := fenced_incarnation();
    durable constant text := fenced_durably();
    missing bytea[];
    floor bigint;
    created bigint := 0;
    updated bigint;
BEGIN
    -- New rows go first. An insert can wait for a rival's row, and must not hold one that the rival
    -- can see while it does.
    missing := ARRAY(
        SELECT to_name FROM (SELECT unnest(names)) AS move (to_name)
        WHERE (SELECT true FROM fenced_fences WHERE namespace = space AND name = to_name) IS NULL);
    IF cardinality(missing) > 0 THEN
        -- They may have been pruned. The share lock keeps the floor still until they are back.
        INSERT INTO fenced_floors VALUES (space, 0) ON CONFLICT DO NOTHING;
        SELECT number INTO STRICT floor FROM fenced_floors WHERE namespace = space FOR SHARE;
        INSERT INTO fenced_fences
        SELECT space, to_name, to_number, to_grant, here
        FROM unnest(names, numbers, grants) AS move (to_name, to_number, to_grant)
        WHERE to_number > floor AND (to_name IN (SELECT unnest(missing))) IS TRUE
        ON CONFLICT DO NOTHING;
        GET DIAGNOSTICS created = ROW_COUNT;
        IF created = cardinality(names) THEN
            RETURN created;
        END IF;
    END IF;

    IF wait THEN
        PERFORM FROM unnest(names, numbers, grants) AS move (to_name, to_number, to_grant), LATERAL (
            SELECT FROM fenced_fences WHERE namespace = space AND name = to_name
              AND (number < to_number OR number = to_number AND to_grant IS NULL AND grant_id IS NOT NULL)
            FOR NO KEY UPDATE
        ) AS behind;
    END IF;

    -- A row that has changed since the statement began is passed over, like one in use.
    UPDATE fenced_fences AS fence
    SET number = to_number, grant_id = to_grant, incarnation = here, commits = 0
    FROM (SELECT unnest(names), unnest(numbers), unnest(grants)) AS move (to_name, to_number, to_grant),
    LATERAL (
        SELECT ctid FROM fenced_fences WHERE namespace = space AND name = to_name
          AND (number < to_number OR number = to_number AND to_grant IS NULL AND grant_id IS NOT NULL)
        FOR NO KEY UPDATE SKIP LOCKED
    ) AS behind
    WHERE fence.ctid = behind.ctid;
    GET DIAGNOSTICS updated = ROW_COUNT;
    RETURN created + updated;
END $$;

-- What clients of version 1 call. It returns each fence as it stands after the moves.
CREATE OR REPLACE FUNCTION fenced_advance(
    space text, names bytea[], numbers bigint[], grants bytea[], wait boolean
) RETURNS TABLE (name bytea, number bigint, grant_id bytea)
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off AS $$
#variable_conflict use_column
BEGIN
    PERFORM fenced_move(space, names, numbers, grants, wait);
    RETURN QUERY
    SELECT to_name, coalesce(number, (SELECT number FROM fenced_floors WHERE namespace = space), 0),
        CASE WHEN incarnation = fenced_incarnation() OR to_grant IS NULL THEN grant_id END
    FROM unnest(names, grants) AS move (to_name, to_grant) LEFT JOIN LATERAL (
        SELECT * FROM fenced_fences WHERE namespace = space AND name = to_name OFFSET 0
    ) AS fence ON true;
END $$;
