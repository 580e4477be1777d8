-- The Fenced store, version 1.

-- Concurrent CREATE ... IF NOT EXISTS statements collide unless they take turns.
DO $$ BEGIN PERFORM pg_advisory_xact_lock(hashtextextended('fenced schema', 0)); END $$;

CREATE TABLE IF NOT EXISTS fenced_store_version (version integer PRIMARY KEY);

-- Stands in for every fence that was pruned.
CREATE TABLE IF NOT EXISTS fenced_floors (
    namespace text COLLATE "C" PRIMARY KEY,
    number bigint NOT NULL
);

-- The latest claim of each lock name. grant_id is NULL once that token is revoked.
CREATE TABLE IF NOT EXISTS fenced_fences (
    namespace text COLLATE "C",
    name bytea,
    number bigint NOT NULL,
    grant_id bytea,
    PRIMARY KEY (namespace, name)
) WITH (fillfactor = 70);

-- Jobs that must run once, and have.
CREATE TABLE IF NOT EXISTS fenced_jobs (
    namespace text COLLATE "C",
    name bytea,
    job_key bytea,
    number bigint NOT NULL,
    finished_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (namespace, name, job_key)
);

-- The advisory lock that marks a transaction as one grant's, so that a successor can find it.
CREATE OR REPLACE FUNCTION fenced_mark(name bytea, grant_id bytea) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$ SELECT hashtextextended(encode(name || grant_id, 'hex'), 0) $$;

-- Claims, or with a NULL grant revokes. Returns each fence as it then stands: one that a
-- transaction is using is left as it was. The names come in byte order.
CREATE OR REPLACE FUNCTION fenced_advance(
    space text, names bytea[], numbers bigint[], grants bytea[], wait boolean
) RETURNS TABLE (name bytea, number bigint, grant_id bytea)
LANGUAGE plpgsql SET lock_timeout = '500ms' SET enable_seqscan = off AS $$
#variable_conflict use_column
DECLARE
    floor bigint;
BEGIN
    -- A claim that a crash could undo would let the previous holder back in.
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;

    FOR i IN 1 .. cardinality(names) LOOP
        IF wait THEN
            PERFORM FROM fenced_fences
            WHERE namespace = space AND name = names[i]
              AND (number < numbers[i] OR number = numbers[i] AND grants[i] IS NULL)
            FOR NO KEY UPDATE;
        END IF;

        RETURN QUERY
        UPDATE fenced_fences SET number = numbers[i], grant_id = grants[i]
        WHERE namespace = space AND name = names[i] AND EXISTS (
            SELECT FROM fenced_fences
            WHERE namespace = space AND name = names[i]
              AND (number < numbers[i] OR number = numbers[i] AND grants[i] IS NULL)
            FOR NO KEY UPDATE SKIP LOCKED)
        RETURNING name, number, grant_id;
        CONTINUE WHEN FOUND;

        RETURN QUERY
        SELECT name, number, grant_id FROM fenced_fences WHERE namespace = space AND name = names[i];
        CONTINUE WHEN FOUND;

        -- The row may have been pruned. The share lock keeps the floor still until it is back.
        IF floor IS NULL THEN
            INSERT INTO fenced_floors VALUES (space, 0) ON CONFLICT DO NOTHING;
            SELECT number INTO STRICT floor FROM fenced_floors WHERE namespace = space FOR SHARE;
        END IF;

        RETURN QUERY
        INSERT INTO fenced_fences SELECT space, names[i], numbers[i], grants[i] WHERE numbers[i] > floor
        ON CONFLICT DO NOTHING
        RETURNING name, number, grant_id;
        CONTINUE WHEN FOUND;

        RETURN QUERY SELECT names[i], floor, NULL::bytea;
    END LOOP;
END $$;

-- Makes the calling transaction a guarded one, or raises FN001 if the token is not the current
-- claim. It never claims. With several tokens, enter them in byte order of their names.
CREATE OR REPLACE FUNCTION fenced_enter(token text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    part text[] := string_to_array(btrim(token, E' \t\r\n'), '.');
    lock_name bytea;
    lock_grant bytea;
BEGIN
    IF (cardinality(part) = 5 AND part[1] = 'f1') IS NOT TRUE THEN
        RAISE 'not a fencing token' USING ERRCODE = 'invalid_parameter_value',
            HINT = 'Pass the whole line that is in FENCED_TOKEN.';
    END IF;
    lock_name := decode(part[5], 'hex');
    lock_grant := decode(part[4], 'hex');

    -- The row lock keeps the fence still until this transaction ends. A row that does not match
    -- is not waited for, and the mark is taken in the same statement as the row.
    PERFORM pg_advisory_xact_lock_shared(fenced_mark(lock_name, lock_grant)) FROM fenced_fences
    WHERE namespace = part[2] AND name = lock_name
      AND number = part[3]::bigint AND grant_id = lock_grant
    FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RAISE 'token % for lock "%" is stale', part[3], encode(lock_name, 'escape')
        USING ERRCODE = 'FN001', HINT = 'It is not the current claim: start again from the lock.';
    END IF;

    -- The fences entered so far, each as " namespace.hex-of-name ".
    token := set_config('fenced.entered',
        concat(current_setting('fenced.entered', true), ' ', part[2], '.', lower(part[5]), ' '), true);
END $$;

INSERT INTO fenced_store_version VALUES (1) ON CONFLICT DO NOTHING;
