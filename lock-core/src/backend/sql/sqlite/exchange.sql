INSERT INTO fenced_issuers VALUES ($1, 1) ON CONFLICT DO UPDATE SET number = number + 1;
INSERT INTO temp.op SELECT $1, $2, $now, value ->> 0, unhex(value ->> 1), unhex(value ->> 2)
FROM json_each($3);
