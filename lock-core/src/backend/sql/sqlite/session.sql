PRAGMA temp_store = MEMORY;

-- Inserting a row here carries out one op. So a whole exchange is one statement: each statement
-- wakes the async runtime from the driver's thread, which costs more than its work.
CREATE TEMP VIEW op (space, me, clock, action, name, grant_id) AS SELECT 0, 0, 0, 0, 0, 0;
CREATE TEMP TRIGGER carry_out INSTEAD OF INSERT ON op BEGIN
    -- A released entry or an expired holder leaves.
    DELETE FROM fenced_waiters WHERE new.action = 'release' AND grant_id = new.grant_id;
    DELETE FROM fenced_locks WHERE name = new.name AND namespace = new.space
        AND (new.action = 'release' AND grant_id = new.grant_id
            OR NOT EXISTS (SELECT 1 FROM fenced_leases WHERE id = lease AND expires > new.clock));

    -- A free name goes to its first live waiter, and the dead ones before that leave too.
    INSERT INTO fenced_locks
    SELECT name, namespace, place, grant_id, lease, new.clock,
        (SELECT number FROM fenced_issuers WHERE namespace = new.space)
    FROM fenced_waiters WHERE name = new.name AND namespace = new.space
        AND (SELECT expires FROM fenced_leases WHERE id = lease) > new.clock
    ORDER BY place LIMIT 1
    ON CONFLICT DO NOTHING;
    DELETE FROM fenced_waiters WHERE name = new.name AND namespace = new.space AND place <= coalesce(
        (SELECT place FROM fenced_locks WHERE name = new.name AND namespace = new.space),
        9223372036854775807);

    -- A newcomer takes the name if it is still free, or queues.
    SELECT RAISE(IGNORE) WHERE new.action NOT IN ('join', 'try')
        OR NOT EXISTS (SELECT 1 FROM fenced_leases WHERE id = new.me AND expires > new.clock);
    INSERT INTO fenced_locks VALUES (new.name, new.space, 0, new.grant_id, new.me, new.clock,
        (SELECT number FROM fenced_issuers WHERE namespace = new.space))
    ON CONFLICT DO NOTHING;
    SELECT RAISE(IGNORE) WHERE changes() OR new.action = 'try';
    INSERT INTO fenced_waiters VALUES (new.name, new.space, 1 + coalesce(
        (SELECT max(place) FROM fenced_waiters WHERE name = new.name AND namespace = new.space),
        (SELECT place FROM fenced_locks WHERE name = new.name AND namespace = new.space)),
        new.grant_id, new.me, new.clock);
END
