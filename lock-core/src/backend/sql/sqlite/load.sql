DELETE FROM temp.op;
INSERT INTO temp.op SELECT key, value ->> 0, unhex(value ->> 1), unhex(value ->> 2) FROM json_each($3);
