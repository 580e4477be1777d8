-- These procedures expect READ COMMITTED and the time zone UTC. Whatever changes a holder or a queue
-- first locks its namespace's row of fenced_issuers. Each answers only after it has committed, and
-- rolls back on any error, so it never waits for its client with a row locked.

-- A procedure keeps the mode that it was created in, and some modes change what this SQL means.
SET @fenced_sql_mode = @@sql_mode, sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION';

DELIMITER //

CREATE PROCEDURE IF NOT EXISTS fenced_lock_renew(me VARBINARY(16), ttl BIGINT)
SQL SECURITY INVOKER
BEGIN
    DECLARE expiry, clock BIGINT;
    DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK; RESIGNAL; END;

    START TRANSACTION;
    SELECT expires INTO expiry FROM fenced_leases WHERE id = me FOR UPDATE;
    -- Read after any wait for the row.
    SET clock = UNIX_TIMESTAMP(NOW(3)) * 1000;
    UPDATE fenced_leases SET expires = clock + ttl WHERE id = me AND expires > clock;
    COMMIT;
    SELECT COALESCE(expiry > clock, 0);
END //

-- InnoDB shows a commit to others before it is on disk. So a number is left out unless it is at most
-- `durable`, which the caller's own commit has flushed.
CREATE PROCEDURE IF NOT EXISTS fenced_lock_look(
    space VARBINARY(64), me VARBINARY(16), ops JSON, blocked TEXT, durable BIGINT
) SQL SECURITY INVOKER
BEGIN
    DECLARE clock BIGINT DEFAULT UNIX_TIMESTAMP(NOW(3)) * 1000;

    SELECT FIND_IN_SET(op.n, blocked) > 0, l.grant_id, l.lease,
        IF(l.number <= durable, l.number, NULL), clock - l.since, e.expires - clock,
        w.place - COALESCE(l.place, 0)
    FROM JSON_TABLE(ops, '$[*]' COLUMNS (
        n FOR ORDINALITY, name VARCHAR(512) PATH '$[1]', grant_id CHAR(32) PATH '$[2]')) AS op
    LEFT JOIN fenced_locks l FORCE INDEX (PRIMARY) ON l.name = UNHEX(op.name) AND l.namespace = space
    LEFT JOIN fenced_leases e FORCE INDEX (PRIMARY) ON e.id = l.lease
    LEFT JOIN fenced_waiters w FORCE INDEX (by_grant) ON w.grant_id = UNHEX(op.grant_id)
    WHERE me = '' OR EXISTS (SELECT 1 FROM fenced_leases WHERE id = me AND expires > clock)
    ORDER BY op.n;
END //

-- Gives a name to its first live waiter past the place `held_at`, or frees it. Sets `held_at` to
-- the new holder's place, or to NULL.
CREATE PROCEDURE IF NOT EXISTS fenced_lock_hand_on(
    space VARBINARY(64), wanted VARBINARY(256), INOUT held_at BIGINT, drawn BIGINT, clock BIGINT
) SQL SECURITY INVOKER
BEGIN
    DECLARE heir, heir_lease VARBINARY(16);
    DECLARE vacated BIGINT DEFAULT COALESCE(held_at, 0);
    DECLARE CONTINUE HANDLER FOR NOT FOUND SET held_at = NULL;

    SELECT w.place, w.grant_id, w.lease INTO held_at, heir, heir_lease
    FROM fenced_waiters w FORCE INDEX (PRIMARY)
    STRAIGHT_JOIN fenced_leases e FORCE INDEX (PRIMARY) ON e.id = w.lease
    WHERE w.name = wanted AND w.namespace = space AND w.place > vacated AND e.expires > clock
    ORDER BY w.place LIMIT 1;

    DELETE FROM fenced_waiters WHERE name = wanted AND namespace = space
        AND place > vacated AND place <= COALESCE(held_at, 9223372036854775807);
    IF heir IS NULL THEN
        DELETE FROM fenced_locks WHERE name = wanted AND namespace = space;
    ELSE
        REPLACE INTO fenced_locks VALUES (wanted, space, held_at, heir, heir_lease, clock, drawn);
    END IF;
END //

-- `ops` is an array of [action, name in hex, grant in hex], with no name twice. Answers with a row for
-- each, or with none if the lease `me` is over.
CREATE PROCEDURE IF NOT EXISTS fenced_lock_exchange(space VARBINARY(64), me VARBINARY(16), ops JSON)
SQL SECURITY INVOKER
BEGIN
    DECLARE i, live, locked INT DEFAULT 0;
    DECLARE total INT DEFAULT JSON_LENGTH(ops);
    DECLARE drawn, clock, held_at, expiry, last_place BIGINT;
    DECLARE step VARBINARY(8);
    DECLARE wanted VARBINARY(256);
    DECLARE asker, held_by, held_on VARBINARY(16);
    DECLARE blocked TEXT DEFAULT '';
    DECLARE each_op CURSOR FOR
        SELECT op.kind, UNHEX(op.name), UNHEX(op.grant_id), l.place, l.grant_id, l.lease, e.expires
        FROM JSON_TABLE(ops, '$[*]' COLUMNS (
            n FOR ORDINALITY, kind VARCHAR(8) PATH '$[0]', name VARCHAR(512) PATH '$[1]',
            grant_id CHAR(32) PATH '$[2]')) AS op
        LEFT JOIN fenced_locks l FORCE INDEX (PRIMARY)
            ON l.name = UNHEX(op.name) AND l.namespace = space
        LEFT JOIN fenced_leases e FORCE INDEX (PRIMARY) ON e.id = l.lease
        ORDER BY op.n;
    DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK; RESIGNAL; END;

    START TRANSACTION;
    INSERT INTO fenced_issuers VALUES (space, 1) ON DUPLICATE KEY UPDATE number = number + 1;
    SELECT number INTO drawn FROM fenced_issuers WHERE namespace = space;
    SET clock = UNIX_TIMESTAMP(NOW(3)) * 1000;
    SELECT me = '' OR COUNT(*) INTO live FROM fenced_leases WHERE id = me AND expires > clock;

    OPEN each_op;
    next_op: WHILE live AND i < total DO
        SET i = i + 1;
        FETCH each_op INTO step, wanted, asker, held_at, held_by, held_on, expiry;
        IF held_by IS NOT NULL THEN
            SELECT COUNT(*) INTO locked FROM fenced_locks WHERE name = wanted AND namespace = space
            FOR UPDATE SKIP LOCKED;
            IF NOT locked THEN
                SET blocked = CONCAT(blocked, ',', i);
                ITERATE next_op;
            END IF;
        END IF;

        IF expiry <= clock THEN
            -- A renewal that came just in time may not have committed yet.
            SELECT MAX(expires) INTO expiry FROM fenced_leases WHERE id = held_on LOCK IN SHARE MODE;
        END IF;
        IF step = 'release' AND NOT held_by <=> asker THEN
            DELETE w FROM fenced_waiters w FORCE INDEX (by_grant) WHERE w.grant_id = asker;
        END IF;
        IF held_by IS NULL AND step IN ('join', 'try') THEN
            SET held_at = NULL;
        ELSEIF (step = 'release' AND held_by = asker) OR COALESCE(expiry, 0) <= clock THEN
            CALL fenced_lock_hand_on(space, wanted, held_at, drawn, clock);
        END IF;

        IF step IN ('join', 'try') AND held_at IS NULL THEN
            -- Above every earlier place of the name, whose deleted rows may still await purging.
            INSERT INTO fenced_locks VALUES (wanted, space, drawn, asker, me, clock, drawn);
        ELSEIF step = 'join' THEN
            SELECT COALESCE(MAX(place), held_at) INTO last_place FROM fenced_waiters
            WHERE name = wanted AND namespace = space AND place > held_at;
            INSERT INTO fenced_waiters VALUES (wanted, space, last_place + 1, asker, me, clock);
        END IF;
    END WHILE;
    CLOSE each_op;
    COMMIT;

    CALL fenced_lock_look(space, me, ops, blocked, drawn);
END //

-- Ends a lease and frees up to `most` of its names that no one waits for. Answers with how many.
CREATE PROCEDURE IF NOT EXISTS fenced_lock_end(space VARBINARY(64), ended VARBINARY(16), most BIGINT)
SQL SECURITY INVOKER
BEGIN
    DECLARE freed, remaining BIGINT;
    DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK; RESIGNAL; END;

    START TRANSACTION;
    INSERT INTO fenced_issuers VALUES (space, 0) ON DUPLICATE KEY UPDATE number = number;
    UPDATE fenced_leases SET expires = 0 WHERE id = ended;
    DELETE l FROM (
        SELECT name FROM fenced_locks mine FORCE INDEX (by_lease)
        WHERE lease = ended AND NOT EXISTS (
            SELECT 1 FROM fenced_waiters w
            WHERE w.name = mine.name AND w.namespace = space AND w.place > mine.place)
        LIMIT most
    ) AS unwanted
    STRAIGHT_JOIN fenced_locks l FORCE INDEX (PRIMARY)
        ON l.name = unwanted.name AND l.namespace = space;
    SET freed = ROW_COUNT();

    SELECT EXISTS (SELECT 1 FROM fenced_locks WHERE lease = ended)
        OR EXISTS (SELECT 1 FROM fenced_waiters WHERE lease = ended) INTO remaining;
    DELETE FROM fenced_leases WHERE id = ended AND NOT remaining;
    COMMIT;
    SELECT freed;
END //

-- Lifts a namespace's issuer to at least `lowest`, and answers with where it stands. The row always
-- changes, so that the commit flushes every earlier one.
CREATE PROCEDURE IF NOT EXISTS fenced_lock_raise(space VARBINARY(64), lowest BIGINT)
SQL SECURITY INVOKER
BEGIN
    DECLARE reached BIGINT;
    DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK; RESIGNAL; END;

    START TRANSACTION;
    INSERT INTO fenced_issuers VALUES (space, lowest)
    ON DUPLICATE KEY UPDATE number = GREATEST(number + 1, lowest);
    SELECT number INTO reached FROM fenced_issuers WHERE namespace = space;
    COMMIT;
    SELECT reached;
END //

DELIMITER ;

SET sql_mode = @fenced_sql_mode;
