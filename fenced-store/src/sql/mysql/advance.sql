-- One statement, so a frozen client cannot leave it open. The share lock keeps the floor still.
-- A fence that a guarded transaction has marked is skipped rather than waited for.
INSERT INTO {site}.fenced_fences (namespace, name, number, grant_id, incarnation)
SELECT floors.namespace, {name} AS to_name, {number}, {grant}, @fenced_incarnation
FROM {tables}
WHERE floors.namespace = '{namespace}' AND {number} > floors.number
  AND {needed} AND IS_FREE_LOCK({name_mark})
ORDER BY to_name
/*!80000 FOR SHARE OF floors */ /*M! LOCK IN SHARE MODE */
ON DUPLICATE KEY UPDATE
    -- Assignments run left to right, so the number goes last.
    grant_id = IF(
        VALUES(number) > fenced_fences.number
            OR VALUES(number) = fenced_fences.number AND VALUES(grant_id) IS NULL,
        VALUES(grant_id), fenced_fences.grant_id),
    incarnation = IF(VALUES(number) > fenced_fences.number, VALUES(incarnation), incarnation),
    commits = IF(VALUES(number) > fenced_fences.number, 0, commits),
    number = GREATEST(VALUES(number), fenced_fences.number)
