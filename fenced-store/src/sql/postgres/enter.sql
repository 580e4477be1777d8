-- The advisory lock that marks a transaction as one grant's, so that a successor can find it.
CREATE OR REPLACE FUNCTION fenced_mark(name bytea, grant_id bytea) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$ SELECT hashtextextended(encode(name || grant_id, 'hex'), 0) $$;

-- Raises FN001 unless each token is the current claim, was claimed on this server, and has at least
-- `committed` commits. Each of `endings` is a grant id, or its last bytes. The names come in byte
-- order. With `writing`, the fences then stay as they are until the transaction ends.
CREATE OR REPLACE FUNCTION fenced_admit(
    space text, names bytea[], numbers bigint[], endings bytea[], committed bigint, writing boolean
) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off AS $$
DECLARE
    here constant text := fenced_incarnation();
    entered text;
    marked text;
BEGIN
    FOR i IN 1 .. cardinality(names) LOOP
        IF writing THEN
            -- An update, and not just a lock. T1 is slow to commit; T2, of the same token, takes
            -- its snapshot and waits here; T1 commits. At REPEATABLE READ a mere lock would let T2
            -- go on, blind to T1's writes. A row that does not match is not waited for.
            UPDATE fenced_fences SET commits = commits + 1
            WHERE namespace = space AND name = names[i] AND number = numbers[i]
              AND substr(grant_id, 17 - length(endings[i])) = endings[i]
              AND incarnation = here AND commits >= committed
            RETURNING pg_advisory_xact_lock_shared(fenced_mark(name, grant_id)) INTO marked;
            entered := concat(entered, ' ', encode(convert_to(current_schema(), 'UTF8'), 'hex'),
                '.', space, '.', encode(names[i], 'hex'), ' ');
        ELSE
            PERFORM FROM fenced_fences
            WHERE namespace = space AND name = names[i] AND number = numbers[i]
              AND substr(grant_id, 17 - length(endings[i])) = endings[i]
              AND incarnation = here AND commits >= committed;
        END IF;
        IF NOT FOUND THEN
            IF numbers[i] > coalesce(
                (SELECT number FROM fenced_fences WHERE namespace = space AND name = names[i]),
                (SELECT number FROM fenced_floors WHERE namespace = space), 0)
            THEN
                RAISE 'token % for lock "%" was never claimed, or the store has lost its claim',
                    numbers[i], encode(names[i], 'escape')
                USING ERRCODE = 'FN001', HINT = 'Claim it in this store first, as fencectl run --store does.';
            END IF;
            RAISE 'token % for lock "%" is stale', numbers[i], encode(names[i], 'escape')
            USING ERRCODE = 'FN001', HINT = 'It is not the current claim, or the server has had a '
                'failover or a restore since: start again from the lock.';
        END IF;
    END LOOP;

    IF writing THEN
        -- The fences entered so far, each as " hex-of-schema.namespace.hex-of-name ".
        PERFORM fenced_durably(),
            set_config('fenced.entered', concat(current_setting('fenced.entered', true), entered), true);
    END IF;
END $$;

-- Makes the calling transaction a guarded one, or raises FN001 if the token is not the current
-- claim. It never claims. With several tokens, enter them in byte order of their names.
CREATE OR REPLACE FUNCTION fenced_enter(token text) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
-- The store's routines are at version $version. Every release's script replaces this function, so
-- this line stays true whichever script was applied last.
DECLARE
    part text[] := string_to_array(btrim(token, E' \t\r\n'), '.');
    call constant text := $re$([\w"]+\.)?fenced_enter\s*\([^();]*\)(\s+AS\s+\w+)?$re$;
BEGIN
    IF (cardinality(part) = 5 AND part[1] = 'f1' AND length(part[4]) = 32) IS NOT TRUE THEN
        RAISE 'not a fencing token' USING ERRCODE = 'invalid_parameter_value',
            HINT = 'Pass the whole line that is in FENCED_TOKEN.';
    END IF;
    PERFORM fenced_admit(part[2], ARRAY[decode(part[5], 'hex')], ARRAY[part[3]::bigint],
        ARRAY[decode(part[4], 'hex')], 0, true);

    -- If the client's statement is nothing more, have fenced_refuse_lone look at the commit. The setting
    -- comes second, since under SET CONSTRAINTS ALL IMMEDIATE the trigger fires at once.
    IF regexp_replace(current_query(), $re$('[^']*')|--[^\n]*|/\*(?:[^*]|\*(?!/))*\*/$re$, '\1 ', 'g')
        ~* format($re$^\s*SELECT\s+([*1]\s+FROM\s+)?%1$s(\s*,\s*%1$s)*[\s;]*\Z$re$, call)
    THEN
        UPDATE fenced_fences SET namespace = namespace
        WHERE namespace = part[2] AND name = decode(part[5], 'hex');
        PERFORM set_config('fenced.lone', encode(timestamptz_send(statement_timestamp()), 'hex'), true);
    END IF;
END $$;
