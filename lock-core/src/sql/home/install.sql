home := coalesce(homes[1], home, first_on_path, 'public');
IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = home) THEN
    EXECUTE format('CREATE SCHEMA %I', home);
END IF;
-- Postgres would skip a schema on the path that is closed to this role.
EXECUTE format('SELECT to_regclass(%L)', format('%I.%I', home, marker));
PERFORM set_config('search_path', format('%I, pg_temp', home), true);

{body}

IF homes IS NULL AND typed IS NOT NULL THEN
    EXECUTE format('COMMENT ON TABLE %I IS %L', marker, named);
END IF;
