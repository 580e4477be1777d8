-- A commit that a crash could undo would let the previous holder back in, or a job run again.
CREATE OR REPLACE FUNCTION fenced_durably() RETURNS text LANGUAGE sql AS $$
    SELECT CASE current_setting('synchronous_commit')
        WHEN 'off' THEN set_config('synchronous_commit', 'on', true)
    END
$$;

-- Claims, or with a NULL grant revokes. Returns each fence as it then stands: one that a
-- transaction is using is left as it was. The names come in byte order.
CREATE OR REPLACE FUNCTION fenced_advance(
    space text, names bytea[], numbers bigint[], grants bytea[], wait boolean
) RETURNS TABLE (name bytea, number bigint, grant_id bytea)
LANGUAGE plpgsql SET search_path FROM CURRENT SET lock_timeout = '500ms' SET enable_seqscan = off AS $$
#variable_conflict use_column
DECLARE
    here constant text := fenced_incarnation();
    durable constant text := fenced_durably();
    floor bigint;
BEGIN
    FOR i IN 1 .. cardinality(names) LOOP
        IF wait THEN
            PERFORM FROM fenced_fences
            WHERE namespace = space AND name = names[i]
              AND (number < numbers[i] OR number = numbers[i] AND grants[i] IS NULL)
            FOR NO KEY UPDATE;
        END IF;

        RETURN QUERY
        UPDATE fenced_fences
        SET number = numbers[i], grant_id = grants[i], incarnation = here, commits = 0
        WHERE namespace = space AND name = names[i] AND EXISTS (
            SELECT FROM fenced_fences
            WHERE namespace = space AND name = names[i]
              AND (number < numbers[i] OR number = numbers[i] AND grants[i] IS NULL)
            FOR NO KEY UPDATE SKIP LOCKED)
        RETURNING name, number, grant_id;
        CONTINUE WHEN FOUND;

        RETURN QUERY
        SELECT name, number, CASE WHEN incarnation = here OR grants[i] IS NULL THEN grant_id END
        FROM fenced_fences WHERE namespace = space AND name = names[i];
        CONTINUE WHEN FOUND;

        -- The row may have been pruned. The share lock keeps the floor still until it is back.
        IF floor IS NULL THEN
            INSERT INTO fenced_floors VALUES (space, 0) ON CONFLICT DO NOTHING;
            SELECT number INTO STRICT floor FROM fenced_floors WHERE namespace = space FOR SHARE;
        END IF;

        RETURN QUERY
        INSERT INTO fenced_fences
        SELECT space, names[i], numbers[i], grants[i], here WHERE numbers[i] > floor
        ON CONFLICT DO NOTHING
        RETURNING name, number, grant_id;
        CONTINUE WHEN FOUND;

        RETURN QUERY SELECT names[i], floor, NULL::bytea;
    END LOOP;
END $$;
