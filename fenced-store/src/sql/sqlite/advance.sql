INSERT INTO main.fenced_fences (namespace, name, number, grant_id)
SELECT '{namespace}', column1, column2, column3
FROM (VALUES {moves})
WHERE column2 > COALESCE((SELECT number FROM main.fenced_floors WHERE namespace = '{namespace}'), 0)
   OR EXISTS (SELECT 1 FROM main.fenced_fences WHERE namespace = '{namespace}' AND name = column1)
ON CONFLICT (namespace, name) DO UPDATE SET number = excluded.number, grant_id = excluded.grant_id
WHERE excluded.number > number OR excluded.number = number AND excluded.grant_id IS NULL
