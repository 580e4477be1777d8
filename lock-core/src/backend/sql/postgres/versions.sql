-- A function that is missing has version 0.
SELECT min(version) AS oldest, max(version) AS newest
FROM unnest(string_to_array('{names}', ',')) AS name,
LATERAL (
    SELECT coalesce(max(coalesce(substring(prosrc FROM '^ /[*] version ([0-9]+) ')::bigint, 1)), 0)
    FROM pg_proc WHERE proname = name::name
        AND pronamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())
) AS body (version)
