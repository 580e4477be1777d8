-- The advisory lock that marks a transaction as one grant's, so that a successor can find it.
-- With no name and no grant, it marks one that has entered many fences.
CREATE OR REPLACE FUNCTION fenced_mark(name bytea, grant_id bytea) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$ SELECT hashtextextended(encode(name || grant_id, 'hex'), 0) $$;

-- Raises FN001 unless each token is the current claim, was claimed on this server, and has at least
-- its count of commits. Each of `endings` is a grant id, or its last bytes. The names are distinct,
-- and come in byte order. With `writing`, the fences then stay as they are until the transaction ends.
-- A library gives a `tag`, by which it can find the session, and waits a second at most for a fence.
-- Scripts give none, since those that share a token queue here.
DROP PROCEDURE IF EXISTS fenced_admit(text, bytea[], bigint[], bytea[], bigint[], boolean);
CREATE OR REPLACE PROCEDURE fenced_admit(
    space text, names bytea[], numbers bigint[], endings bytea[], counts bigint[], writing boolean,
    tag bigint
) LANGUAGE plpgsql SET search_path FROM CURRENT
SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    here constant text := fenced_incarnation();
    entered bytea[];
    stale bytea;
    stale_number bigint;
    callers_timeout constant text := current_setting('lock_timeout');
    ignored text;
BEGIN
    -- Each expression is set up anew in each transaction, so few of them cost less than many.
    ignored := CASE WHEN pg_try_advisory_xact_lock_shared(tag) IS NOT NULL
        THEN set_config('lock_timeout', '1s', true) END;
    IF writing THEN
        -- An update, and not just a lock. T1 is slow to commit; T2, of the same token, takes its
        -- snapshot and waits here; T1 commits. At REPEATABLE READ a mere lock would let T2 go on,
        -- blind to T1's writes. A row that does not match is not waited for.
        IF cardinality(names) = 1 THEN
            UPDATE fenced_fences SET commits = commits + 1
            WHERE namespace = space AND name = names[1]
              AND number = numbers[1] AND substr(grant_id, 17 - length(endings[1])) = endings[1]
              AND incarnation = here AND commits >= counts[1]
            RETURNING names, pg_advisory_xact_lock_shared(fenced_mark(name, grant_id)),
                fenced_note_entry(space, name)
            INTO entered, ignored, ignored;
        ELSE
            -- The server's table of locks is small and shared, so many names get one mark between them.
            IF cardinality(names) > 16 THEN
                ignored := pg_advisory_xact_lock_shared(fenced_mark('', ''));
            END IF;
            entered := '{}';
            -- A row that changes under the first pass is locked by it, but has a new ctid.
            FOR pass IN 1 .. 2 LOOP
                WITH updated AS (
                    UPDATE fenced_fences AS fence SET commits = commits + 1
                    FROM (SELECT unnest(names), unnest(numbers), unnest(endings), unnest(counts))
                        AS token (its_name, its_number, ending, committed)
                    WHERE fence.ctid = (SELECT ctid FROM fenced_fences WHERE namespace = space AND name = its_name)
                      AND number = its_number AND substr(grant_id, 17 - length(ending)) = ending
                      AND incarnation = here AND commits >= committed AND its_name <> ALL (entered)
                    RETURNING name, fenced_note_entry(space, name), CASE WHEN cardinality(names) <= 16
                        THEN pg_advisory_xact_lock_shared(fenced_mark(name, grant_id)) END
                )
                SELECT entered || array_agg(name) INTO entered FROM updated;
                EXIT WHEN cardinality(entered) = cardinality(names);
            END LOOP;
        END IF;
        IF cardinality(entered) = cardinality(names) THEN
            -- Clients of version 1 look at fenced.entered before they commit.
            ignored := concat(fenced_durably(), set_config('fenced.entered', 'on', true),
                set_config('lock_timeout', callers_timeout, true));
            RETURN;
        END IF;
        SELECT its_name, its_number INTO stale, stale_number
        FROM unnest(names, numbers) AS token (its_name, its_number)
        WHERE its_name <> ALL (coalesce(entered, '{}'));
    ELSE
        SELECT its_name, its_number INTO stale, stale_number
        FROM (SELECT unnest(names), unnest(numbers), unnest(endings), unnest(counts))
            AS token (its_name, its_number, ending, committed)
        WHERE (
            SELECT number = its_number AND substr(grant_id, 17 - length(ending)) = ending
                AND incarnation = here AND commits >= committed
            FROM fenced_fences WHERE namespace = space AND name = its_name
        ) IS NOT TRUE;
        IF NOT FOUND THEN
            ignored := set_config('lock_timeout', callers_timeout, true);
            RETURN;
        END IF;
    END IF;

    IF stale_number > coalesce(
        (SELECT number FROM fenced_fences WHERE namespace = space AND name = stale),
        (SELECT number FROM fenced_floors WHERE namespace = space), 0)
    THEN
        RAISE 'token % for lock "%" was never claimed, or the store has lost its claim',
            stale_number, encode(stale, 'escape')
        USING ERRCODE = 'FN001', HINT = 'Claim it in this store first, as fencectl run --store does.';
    END IF;
    RAISE 'token % for lock "%" is stale', stale_number, encode(stale, 'escape')
    USING ERRCODE = 'FN001', HINT = 'It is not the current claim, or the server has had a '
        'failover or a restore since: start again from the lock.';
END $$;

-- Makes the calling transaction a guarded one, or raises FN001 if the token is not the current
-- claim. It never claims. It takes several tokens too, with spaces between. In one call or in
-- several, enter them in byte order of their names.
CREATE OR REPLACE FUNCTION fenced_enter(token text) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
-- The store's routines are at version $version. Every release's script replaces this function, so
-- this line stays true whichever script was applied last.
DECLARE
    line text;
    part text[];
    call constant text := $re$([\w"]+\.)?fenced_enter\s*\([^();]*\)(\s+AS\s+\w+)?$re$;
BEGIN
    FOREACH line IN ARRAY regexp_split_to_array(btrim(coalesce(token, ''), E' \t\r\n'), '[[:space:]]+') LOOP
        part := string_to_array(line, '.');
        IF (cardinality(part) = 5 AND part[1] = 'f1' AND length(part[4]) = 32) IS NOT TRUE THEN
            RAISE 'not a fencing token' USING ERRCODE = 'invalid_parameter_value',
                HINT = 'Pass the whole line that is in FENCED_TOKEN.';
        END IF;
        CALL fenced_admit(part[2], ARRAY[decode(part[5], 'hex')], ARRAY[part[3]::bigint],
            ARRAY[decode(part[4], 'hex')], '{0}', true, NULL);
    END LOOP;

    -- If the client's statement is nothing more, have fenced_refuse_lone look at the commit. The setting
    -- comes second, since under SET CONSTRAINTS ALL IMMEDIATE the trigger fires at once.
    IF regexp_replace(current_query(), $re$('[^']*')|--[^\n]*|/\*(?:[^*]|\*(?!/))*\*/$re$, E'\\1 ', 'g')
        ~* format($re$^\s*SELECT\s+([*1]\s+FROM\s+)?%1$s(\s*,\s*%1$s)*[\s;]*\Z$re$, call)
    THEN
        UPDATE fenced_fences SET namespace = namespace
        WHERE namespace = part[2] AND name = decode(part[5], 'hex');
        PERFORM set_config('fenced.lone', encode(timestamptz_send(statement_timestamp()), 'hex'), true);
    END IF;
END $$;
