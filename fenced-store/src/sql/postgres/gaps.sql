-- Each protected table, or member of one, and whether its four triggers are there and enabled.
SELECT DISTINCT member.oid::regclass::text AS name, (
    SELECT count(*) = 4 FROM pg_trigger
    WHERE tgrelid = member.oid AND tgfoid = root.tgfoid AND tgenabled IN ('O', 'A')
) AS whole
FROM pg_trigger root, {site}.fenced_family(root.tgrelid) member
WHERE root.tgfoid = $1::text::regproc AND root.tgname = 'fenced_insert' AND root.tgparentid = 0
ORDER BY name
