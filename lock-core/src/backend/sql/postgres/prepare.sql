-- The first argument makes the settings, which costs less than a statement for each. By then the
-- isolation level is fixed, so it fails unless the level is right.
PREPARE fenced_lock_exchange_{suffix:x} (text, bytea, text[], bytea[], bytea[]) AS
SELECT * FROM {schema}.fenced_lock_exchange(CASE
    WHEN pg_catalog.set_config('transaction_isolation', 'read committed', true)
        || pg_catalog.set_config('search_path', E'{path}', true)
        || pg_catalog.set_config('bytea_output', 'hex', true) <> ''
    THEN $1
END, $2, $3, $4, $5);
