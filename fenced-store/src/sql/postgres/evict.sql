-- Ends the sessions that bear the mark of the fence's grant, if that grant is the older one.
-- Being one statement, it cannot act on what a paused client found out earlier.
SELECT count(*) FILTER (WHERE pg_terminate_backend(pid))
FROM (
    SELECT pid
    FROM {site}.fenced_fences, pg_locks
    WHERE {row}
      AND (number < {number} OR number = {number} AND {revoking})
      AND locktype = 'advisory' AND objsubid = 1
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND (classid::bigint << 32 | objid::bigint) = {site}.fenced_mark(name, grant_id)
    OFFSET 0
) AS stale
