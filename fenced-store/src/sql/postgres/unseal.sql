SELECT count(set_config('default_transaction_read_only', CASE sealed WHEN 'on' THEN 'off' END, false)
    || set_config('fenced.sealed', '', false))
FROM current_setting('fenced.sealed', true) AS sealed WHERE sealed <> ''
