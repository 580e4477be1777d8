SELECT coalesce(max(coalesce(substring(prosrc FROM 'routines are at version ([0-9]+)')::int, 1)), 0)
    FROM pg_catalog.pg_proc WHERE proname = 'fenced_enter'
    AND pronamespace = (SELECT relnamespace FROM pg_catalog.pg_class WHERE oid = {fences})
