-- Each protected table, or member of one, and how many of its four triggers are there and enabled.
SET LOCAL bytea_output = hex;
SELECT DISTINCT convert_to(member.oid::regclass::text, 'UTF8') AS name, (
    SELECT count(*) FROM pg_trigger
    WHERE tgrelid = member.oid AND tgfoid = root.tgfoid AND tgenabled IN ('O', 'A')
), NULL
FROM pg_trigger root, {site}.fenced_family(root.tgrelid) member
WHERE root.tgfoid = convert_from({refuse}, 'UTF8')::regproc
  AND root.tgname = 'fenced_insert' AND root.tgparentid = 0
ORDER BY name
