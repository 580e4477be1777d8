has_function_privilege('pg_terminate_backend' || CASE
    WHEN current_setting('server_version_num')::int < 140000 THEN '(int)' ELSE '(int, bigint)'
END, 'EXECUTE')
AND (pg_has_role('pg_signal_backend', 'USAGE') OR NOT EXISTS (
    SELECT FROM pg_roles
    WHERE rolcanlogin AND NOT rolsuper AND NOT pg_has_role(oid, 'USAGE')
      AND has_table_privilege(oid, {fences}, 'UPDATE')
))
