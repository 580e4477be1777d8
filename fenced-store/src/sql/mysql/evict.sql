-- Finds the session that has marked the name, provided that no later token has claimed it.
-- The row may be missing, if it was pruned just as a stale holder took the mark.
SELECT IF(
    EXISTS (SELECT 1 FROM fenced_fences WHERE {row} AND (number > {number}
        OR number = {number} AND {grant} IS NOT NULL AND NOT (grant_id <=> {grant}))),
    NULL, IS_USED_LOCK({name_mark})) INTO @fenced_victim;
-- Ends it if it still bears that mark and is not of the evicting grant. KILL takes no subquery,
-- and has to be given some id, so the other branch names one that no session has.
KILL IF(
    IS_USED_LOCK({name_mark}) = @fenced_victim AND NOT (IS_USED_LOCK({grant_mark}) <=> @fenced_victim),
    @fenced_victim, 4294967295)
