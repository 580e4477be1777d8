-- Finds the schema of Fenced's tables, whatever the role and its search path.
DECLARE
    marker constant text := {marker};
    -- The schema that was asked for: as typed, and as SQL would read it.
    typed constant text := {typed};
    as_read constant text := {as_read};
    named constant text := 'A set of Fenced''s tables that is chosen by name.';
    first_on_path constant text := pg_catalog.current_schema();
    path constant text := pg_catalog.current_setting('search_path');
    home text;
    homes text[];
BEGIN
PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
{turn}
home := coalesce((SELECT nspname::text FROM pg_namespace WHERE nspname = typed), as_read);

-- A client that names no schema gets the set that was made without one, or else the sole set.
WITH sets AS (
    SELECT nspname::text, obj_description(c.oid, 'pg_class') IS NOT DISTINCT FROM named AS by_name
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relname = marker AND relkind = 'r' AND relpersistence <> 't'
)
SELECT array_agg(nspname ORDER BY nspname) INTO homes FROM sets
WHERE coalesce(nspname = home, by_name = (SELECT bool_and(by_name) FROM sets));
IF cardinality(homes) > 1 THEN
    RAISE 'the schemas % each have a table %, and clients of one set do not exclude those of another: keep one set, or choose with fenced_schema= in the URL',
        (SELECT string_agg(to_json(nspname)::text, ' and ') FROM unnest(homes) nspname), marker
    USING ERRCODE = 'FN003';
END IF;

{body}

PERFORM set_config('search_path', path, true);
END
