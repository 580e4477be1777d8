-- Makes one move, queueing for its row. InnoDB locks a row before it tests a condition, so a plain
-- read goes first: a move that has been overtaken must not wait for its successor's transaction.
SELECT EXISTS (SELECT 1 FROM {site}.fenced_fences
    WHERE {row} AND (number < {number} OR number = {number} AND {grant} IS NULL))
LIMIT 1 INTO @fenced_behind;
UPDATE {site}.fenced_fences
SET number = {number}, grant_id = {grant}, incarnation = @fenced_incarnation, commits = 0
WHERE @fenced_behind AND {row} AND (number < {number} OR number = {number} AND {grant} IS NULL)
