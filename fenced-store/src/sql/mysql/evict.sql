-- Finds the session that has marked the name, provided that no later token has claimed it.
-- The row may be missing, if it was pruned just as a stale holder took the mark.
SELECT IF(
    EXISTS (SELECT 1 FROM {site}.fenced_fences WHERE {row} AND (number > {number} OR number = {number}
        AND {ending} IS NOT NULL AND NOT (SUBSTR(grant_id, 9) <=> {ending}))),
    NULL, IS_USED_LOCK({name_mark})) LIMIT 1 INTO @fenced_victim;
-- Ends it if it still bears that mark and is not of the evicting grant. KILL takes no subquery,
-- and has to be given some id, so the other branch names one that no session has.
KILL IF(
    IS_USED_LOCK({name_mark}) = @fenced_victim AND NOT (IS_USED_LOCK({grant_mark}) <=> @fenced_victim),
    @fenced_victim, 4294967295)
