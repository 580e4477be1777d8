CASE current_setting('fenced.sealed', true)
WHEN 'off' THEN num_nonnulls(set_config('default_transaction_read_only', NULL, false), set_config('fenced.sealed', '', false))
WHEN 'on' THEN num_nonnulls(set_config('default_transaction_read_only', 'off', false), set_config('fenced.sealed', '', false))
ELSE 0 END
