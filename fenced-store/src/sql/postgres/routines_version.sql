SELECT coalesce(max(CASE
        -- Routines that are tied to another schema, as after a renaming, count as the oldest.
        WHEN format('search_path=%s, pg_temp', pronamespace::regnamespace) = ANY (proconfig)
        THEN substring(prosrc FROM 'routines are at version ([0-9]+)')::int ELSE 1
    END), 0)
    FROM pg_catalog.pg_proc WHERE proname = 'fenced_enter'
    AND pronamespace = (SELECT relnamespace FROM pg_catalog.pg_class WHERE oid = {fences})
