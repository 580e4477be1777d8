-- Whether statements can be prepared here. Through a pooler no start-up parameter reaches the
-- server as the client's.
SELECT count(*) FROM pg_catalog.pg_settings
WHERE name = 'extra_float_digits' AND source = 'client'
    AND current_setting('fenced.direct', true) IS DISTINCT FROM 'false'
    AND current_setting('default_transaction_isolation') = 'read committed'
