IF homes IS NULL THEN
    RAISE 'there is no table % to grant privileges on', marker USING ERRCODE = 'FN003';
END IF;
IF NOT has_schema_privilege({role}, homes[1], 'USAGE') THEN
    EXECUTE format('GRANT USAGE ON SCHEMA %I TO %I', homes[1], {role});
END IF;
PERFORM set_config('search_path', format('%I, pg_temp', homes[1]), true);

{body}
