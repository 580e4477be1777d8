-- IF NOT EXISTS alone would lock tables that are in use.
IF EXISTS (
    SELECT FROM unnest('{{issuers,leases,locks,waiters,lock_numbers,lock_view,lock_version}}'::text[]) AS name
    WHERE to_regclass(format('%I.fenced_%s', home, name)) IS NULL
) THEN

{tables}
END IF;

IF to_regclass(format('%I.fenced_labels', home)) IS NULL THEN

{labels}
END IF;

-- A dump of the schema alone has the table without its row.
INSERT INTO fenced_lock_version SELECT 1 WHERE NOT EXISTS (SELECT FROM fenced_lock_version);

-- Newer functions serve this version's clients too, and stay.
IF (SELECT newest FROM (
{versions}) AS found) <= {version} THEN

{functions}
END IF;
