-- Protected tables: the database rejects a write from a transaction that has not entered the
-- fence of the row.

-- Reports a write that its trigger's condition has already found to be unfenced. The arguments are
-- the level, the namespace, the template, and then the template's text and columns by turns.
CREATE OR REPLACE FUNCTION fenced_refuse() RETURNS trigger
LANGUAGE plpgsql AS $$
DECLARE
    locks text[] := '{}';
    lock_name text;
    fields jsonb;
    needs text;
BEGIN
    FOREACH fields IN ARRAY CASE TG_OP
        WHEN 'INSERT' THEN ARRAY[to_jsonb(NEW)]
        WHEN 'UPDATE' THEN ARRAY[to_jsonb(OLD), to_jsonb(NEW)]
        ELSE ARRAY[to_jsonb(OLD)]
    END LOOP
        lock_name := '';
        FOR i IN 3 .. TG_NARGS - 1 LOOP
            lock_name := lock_name || CASE i % 2 WHEN 1 THEN TG_ARGV[i] ELSE fields ->> TG_ARGV[i] END;
        END LOOP;
        locks := array_remove(locks, to_json(lock_name)::text) || to_json(lock_name)::text;
    END LOOP;

    needs := CASE
        WHEN array_position(locks, NULL) IS NULL THEN
            'the transaction has to enter ' || array_to_string(locks, ' and ')
        WHEN TG_OP = 'TRUNCATE' THEN 'each row has a lock of its own, so use DELETE'
        ELSE format('a column in %s is NULL, so no lock covers the row', TG_ARGV[2])
    END;
    needs := format('unfenced %s on %s: %s', TG_OP, TG_RELID::regclass, needs);
    IF TG_ARGV[0] = 'warn' THEN
        RAISE WARNING USING MESSAGE = needs, ERRCODE = 'FN002';
        RETURN NULL;
    END IF;
    RAISE USING MESSAGE = needs, ERRCODE = 'FN002', HINT = format(
        'Begin with SELECT fenced_enter(token), for a token of the namespace %s.', TG_ARGV[1]);
END $$;

-- A table and all that inherit from it, partitions included.
CREATE OR REPLACE FUNCTION fenced_family(root regclass) RETURNS SETOF pg_class
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE family (id) AS (
        SELECT root::oid UNION SELECT inhrelid FROM pg_inherits, family WHERE inhparent = id
    )
    SELECT pg_class.* FROM pg_class, family WHERE oid = id ORDER BY oid
$$;

-- The parts of a name as SQL reads it, or NULL if it is not one.
CREATE OR REPLACE FUNCTION fenced_identifier(name text) RETURNS text[]
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN parse_ident(name);
EXCEPTION WHEN invalid_parameter_value THEN
    RETURN NULL;
END $$;

-- The table with exactly this name, or else the one that the name means in SQL. It looks along the
-- caller's search path, on which the functions beside it may not be.
CREATE OR REPLACE FUNCTION fenced_table(name text) RETURNS regclass
LANGUAGE plpgsql STABLE AS $$
DECLARE
    target regclass := to_regclass(quote_ident(name));
BEGIN
    BEGIN
        IF target IS NULL AND cardinality(parse_ident(name)) <= 2 THEN
            target := to_regclass(name);
        END IF;
    EXCEPTION WHEN invalid_parameter_value THEN
    END;
    IF NOT EXISTS (SELECT FROM pg_class WHERE oid = target AND relkind IN ('r', 'p')) THEN
        RAISE 'there is no table named %', to_json(name) USING ERRCODE = 'invalid_parameter_value';
    END IF;
    RETURN target;
END $$;

-- Removes a table's protection, and returns whether it had any.
CREATE OR REPLACE FUNCTION fenced_unprotect(target regclass) RETURNS boolean
LANGUAGE plpgsql SET search_path FROM CURRENT SET lock_timeout = '3s' AS $$
DECLARE
    old record;
BEGIN
    -- A partition's copy of a row trigger goes with the original.
    FOR old IN
        SELECT tgname, tgrelid::regclass FROM fenced_family(target) member, pg_trigger
        WHERE tgrelid = member.oid AND tgfoid = 'fenced_refuse'::regproc
          AND (tgparentid = 0 OR tgrelid = target)
    LOOP
        EXECUTE format('DROP TRIGGER %I ON %s', old.tgname, old.tgrelid);
    END LOOP;
    RETURN FOUND;
END $$;

-- Protects a table, in place of any protection that it had. In the template, {column} stands for
-- that column cast to text, and {{ and }} for braces.
CREATE OR REPLACE FUNCTION fenced_protect(
    target regclass, template text, space text DEFAULT 'default', warn boolean DEFAULT false
) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET lock_timeout = '3s' AS $$
DECLARE
    part text;
    field text;
    -- Text and column names by turns, starting and ending with text.
    parts text[] := ARRAY[''];
    entered jsonb := '{}';
    same_lock text;
    member pg_class;
    rule record;
    arguments text;
BEGIN
    IF (template <> '') IS NOT TRUE THEN
        RAISE 'the lock name is empty' USING ERRCODE = 'invalid_parameter_value';
    END IF;
    FOR part IN
        SELECT (regexp_matches(template, '[{][{]|[}][}]|[{](?:(?:"[^"]*")+|[^{}]+)[}]|.', 'g'))[1]
    LOOP
        IF part IN ('{', '}') THEN
            RAISE 'the lock name has a stray %: write {column}, or double a brace that is text', part
            USING ERRCODE = 'invalid_parameter_value';
        ELSIF length(part) <= 2 THEN
            parts[cardinality(parts)] := parts[cardinality(parts)] || left(part, 1);
            CONTINUE;
        END IF;
        part := substr(part, 2, length(part) - 2);
        SELECT attname INTO field FROM pg_attribute
        WHERE attrelid = target AND attnum > 0 AND NOT attisdropped
          AND (attname::text = part OR ARRAY[attname::text] = fenced_identifier(part))
        ORDER BY attname::text = part DESC;
        IF NOT FOUND THEN
            RAISE '% has no column named %', target, to_json(part)
            USING ERRCODE = 'invalid_parameter_value';
        END IF;
        -- Under another DateStyle, say, the same row would ask for another lock.
        IF EXISTS (
            SELECT FROM pg_attribute, pg_type WHERE attrelid = target AND attname = field
              AND pg_type.oid = atttypid
              AND (typcategory IN ('D', 'T') OR typoutput IN ('float4out'::regproc, 'float8out', 'cash_out', 'byteaout'))
        ) THEN
            RAISE 'the text of column % depends on each session''s settings: use a column of text, integers or UUIDs', to_json(field)
            USING ERRCODE = 'invalid_parameter_value';
        END IF;
        parts := parts || ARRAY[field, ''];
    END LOOP;

    SELECT jsonb_object_agg(side, format('fenced_entered(%L, convert_to(%s, %L))', space, (
        SELECT string_agg(CASE n % 2
            WHEN 1 THEN quote_literal(piece) ELSE format('%s.%I::text', side, piece)
        END, ' || ' ORDER BY n)
        FROM unnest(parts) WITH ORDINALITY AS pieces (piece, n) WHERE piece <> ''
    ), 'UTF8'))
    INTO entered FROM unnest(ARRAY['OLD', 'NEW']) side;
    -- Byte for byte, since equal values can differ in their text, and equal texts in their bytes.
    SELECT coalesce(string_agg(format('(OLD.%1$I::text = NEW.%1$I::text COLLATE "C") IS TRUE', piece), ' AND '), 'true')
    INTO same_lock FROM unnest(parts) WITH ORDINALITY AS pieces (piece, n) WHERE n % 2 = 0;
    SELECT string_agg(quote_literal(argument), ', ') INTO arguments
    FROM unnest(ARRAY[CASE WHEN warn THEN 'warn' ELSE 'reject' END, space, template] || parts) argument;

    -- The check is each trigger's condition, so a fenced write queues no event and a renamed column
    -- is followed. AFTER sees the row as stored, whatever other triggers made of it. Partitions
    -- inherit row triggers, but no TRUNCATE trigger.
    PERFORM fenced_unprotect(target);
    IF EXISTS (SELECT FROM pg_trigger WHERE tgrelid = target AND tgname = 'fenced_insert'
        AND tgfoid <> 'fenced_refuse'::regproc)
    THEN
        RAISE '% is protected by the store of another schema: unprotect it there first', target
        USING ERRCODE = 'invalid_parameter_value';
    END IF;
    FOR member IN SELECT * FROM fenced_family(target) LOOP
        FOR rule IN
            SELECT * FROM (VALUES
                ('insert', 'ROW', entered ->> 'NEW'),
                ('update', 'ROW', format('%s AND (%s OR %s)', entered ->> 'NEW', same_lock, entered ->> 'OLD')),
                ('delete', 'ROW', entered ->> 'OLD'),
                ('truncate', 'STATEMENT', CASE cardinality(parts) WHEN 1 THEN entered ->> 'OLD' ELSE 'false' END)
            ) AS rules (event, scope, allowed)
            WHERE CASE scope
                WHEN 'ROW' THEN member.oid = target OR NOT member.relispartition
                ELSE member.relkind <> 'f'
            END
        LOOP
            EXECUTE format(
                'CREATE TRIGGER %I AFTER %s ON %s FOR EACH %s WHEN (NOT (%s)) EXECUTE FUNCTION fenced_refuse(%s)',
                'fenced_' || rule.event, rule.event, member.oid::regclass, rule.scope, rule.allowed, arguments);
        END LOOP;
    END LOOP;
END $$;
