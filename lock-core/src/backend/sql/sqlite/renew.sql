BEGIN IMMEDIATE;
UPDATE fenced_leases SET expires = $now + $3 WHERE id = $2 AND expires > $now;
SELECT changes();
COMMIT
