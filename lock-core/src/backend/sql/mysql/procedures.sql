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

-- Fails on a read-only server, as the client does around its other statements.
CREATE PROCEDURE IF NOT EXISTS fenced_lock_writable()
SQL SECURITY INVOKER
BEGIN
    IF CAST(@@global.read_only AS CHAR) NOT IN ('0', 'OFF') OR @@global.innodb_read_only
        /*M! OR @@global.tx_read_only */ /*!80000 OR @@global.transaction_read_only */
    THEN SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1836;
    END IF;
END //

-- Carries out the usual ops of a set together, as a statement costs more than ten rows. `plan` gets a
-- letter for each op: it (t)akes a free name, (q)ueues behind a live holder, (f)rees a name that no
-- one waits for, (h)ands one to a live waiter in the very next place, changes nothing (-), or is
-- an (o)ther, and left to the caller.
CREATE PROCEDURE IF NOT EXISTS fenced_lock_in_bulk(
    space VARBINARY(64), me VARBINARY(16), ops JSON, drawn BIGINT, clock BIGINT, OUT plan VARBINARY(1024)
) SQL SECURITY INVOKER
BEGIN
    SELECT GROUP_CONCAT(CASE
        WHEN l.name IS NULL THEN IF(o.kind IN ('join', 'try'), 't', 'o')
        WHEN NOT EXISTS (SELECT 1 FROM fenced_locks WHERE name = l.name AND namespace = space
            FOR UPDATE SKIP LOCKED) THEN 'o'
        WHEN o.kind <> 'release' THEN IF((SELECT expires FROM fenced_leases WHERE id = l.lease) > clock,
            IF(o.kind = 'join', 'q', '-'), 'o')
        WHEN l.grant_id <> UNHEX(o.grant_id) THEN 'o'
        WHEN NOT EXISTS (SELECT 1 FROM fenced_waiters WHERE name = l.name AND namespace = space) THEN 'f'
        WHEN (SELECT e.expires FROM fenced_waiters w STRAIGHT_JOIN fenced_leases e ON e.id = w.lease
            WHERE w.name = l.name AND w.namespace = space AND w.place = l.place + 1) > clock THEN 'h'
        ELSE 'o' END ORDER BY o.n SEPARATOR '') INTO plan
    FROM JSON_TABLE(ops, '$[*]' COLUMNS (
        n FOR ORDINALITY, kind VARCHAR(8) PATH '$[0]', name VARCHAR(512) PATH '$[1]',
        grant_id CHAR(32) PATH '$[2]')) AS o
    LEFT JOIN fenced_locks l FORCE INDEX (PRIMARY) ON l.name = UNHEX(o.name) AND l.namespace = space;

    IF LOCATE('t', plan) THEN
        INSERT INTO fenced_locks SELECT UNHEX(o.name), space, drawn, UNHEX(o.grant_id), me, clock, drawn
        FROM JSON_TABLE(ops, '$[*]' COLUMNS (
            n FOR ORDINALITY, name VARCHAR(512) PATH '$[1]', grant_id CHAR(32) PATH '$[2]')) AS o
        WHERE MID(plan, o.n, 1) = 't';
    END IF;
    IF LOCATE('f', plan) THEN
        DELETE l FROM JSON_TABLE(ops, '$[*]' COLUMNS (n FOR ORDINALITY, name VARCHAR(512) PATH '$[1]')) AS o
        STRAIGHT_JOIN fenced_locks l FORCE INDEX (PRIMARY) ON l.name = UNHEX(o.name) AND l.namespace = space
        WHERE MID(plan, o.n, 1) = 'f';
    END IF;
    IF LOCATE('q', plan) THEN
        INSERT INTO fenced_waiters SELECT l.name, space, 1 + COALESCE((
            SELECT MAX(place) FROM fenced_waiters WHERE name = l.name AND namespace = space AND place > l.place
        ), l.place), UNHEX(o.grant_id), me, clock
        FROM JSON_TABLE(ops, '$[*]' COLUMNS (
            n FOR ORDINALITY, name VARCHAR(512) PATH '$[1]', grant_id CHAR(32) PATH '$[2]')) AS o
        STRAIGHT_JOIN fenced_locks l FORCE INDEX (PRIMARY) ON l.name = UNHEX(o.name) AND l.namespace = space
        WHERE MID(plan, o.n, 1) = 'q';
    END IF;
    IF LOCATE('h', plan) THEN
        REPLACE INTO fenced_locks SELECT w.name, space, w.place, w.grant_id, w.lease, clock, drawn
        FROM JSON_TABLE(ops, '$[*]' COLUMNS (n FOR ORDINALITY, name VARCHAR(512) PATH '$[1]')) AS o
        STRAIGHT_JOIN fenced_locks l FORCE INDEX (PRIMARY) ON l.name = UNHEX(o.name) AND l.namespace = space
        STRAIGHT_JOIN fenced_waiters w FORCE INDEX (PRIMARY)
            ON w.name = l.name AND w.namespace = space AND w.place = l.place + 1
        WHERE MID(plan, o.n, 1) = 'h';
        DELETE w FROM JSON_TABLE(ops, '$[*]' COLUMNS (n FOR ORDINALITY, name VARCHAR(512) PATH '$[1]')) AS o
        STRAIGHT_JOIN fenced_locks l FORCE INDEX (PRIMARY) ON l.name = UNHEX(o.name) AND l.namespace = space
        STRAIGHT_JOIN fenced_waiters w FORCE INDEX (PRIMARY)
            ON w.name = l.name AND w.namespace = space AND w.place = l.place
        WHERE MID(plan, o.n, 1) = 'h';
    END IF;
END //

-- `ops` is an array of [action, name in hex, grant in hex], with no name twice. Answers with a row for
-- each, or with none if the lease `me` is over.
--
-- It reads one table at a time, as a join costs several statements. MariaDB would put a cursor on disk.
CREATE PROCEDURE IF NOT EXISTS fenced_lock_exchange_2(space VARBINARY(64), me VARBINARY(16), ops JSON)
SQL SECURITY INVOKER
BEGIN
    DECLARE i INT DEFAULT 0;
    DECLARE drawn, clock, my_expiry, held_at, held_since, held_as, expiry, vacated, last_place, ahead BIGINT;
    DECLARE op VARCHAR(600);
    DECLARE step VARBINARY(8);
    DECLARE wanted VARBINARY(256);
    DECLARE asker, held_by, held_on VARBINARY(16);
    DECLARE plan VARBINARY(1024) DEFAULT 'o';
    DECLARE blocked TEXT DEFAULT '';
    DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK; RESIGNAL; END;

    CALL fenced_lock_writable();
    START TRANSACTION;
    INSERT INTO fenced_issuers VALUES (space, LAST_INSERT_ID(1))
    ON DUPLICATE KEY UPDATE number = LAST_INSERT_ID(number + 1);
    SET drawn = LAST_INSERT_ID(), clock = UNIX_TIMESTAMP(NOW(3)) * 1000;
    SELECT expires INTO my_expiry FROM fenced_leases WHERE id = me;

    IF me <> '' AND COALESCE(my_expiry, 0) <= clock THEN
        SET plan = '';
    ELSEIF JSON_LENGTH(ops) > 1 THEN
        CALL fenced_lock_in_bulk(space, me, ops, drawn, clock, plan);
    END IF;

    next_op: WHILE LOCATE('o', plan, i + 1) DO
        SET i = LOCATE('o', plan, i + 1), op = JSON_EXTRACT(ops, CONCAT('$[', i - 1, ']')),
            step = JSON_UNQUOTE(JSON_EXTRACT(op, '$[0]')),
            wanted = UNHEX(JSON_UNQUOTE(JSON_EXTRACT(op, '$[1]'))),
            asker = UNHEX(JSON_UNQUOTE(JSON_EXTRACT(op, '$[2]'))), held_at = 0, held_by = NULL, expiry = 0;
        SELECT place, grant_id, lease, since, number INTO held_at, held_by, held_on, held_since, held_as
        FROM fenced_locks WHERE name = wanted AND namespace = space FOR UPDATE SKIP LOCKED;
        IF held_by IS NULL THEN
            SELECT grant_id INTO held_by FROM fenced_locks WHERE name = wanted AND namespace = space;
            IF held_by IS NOT NULL THEN
                SET blocked = CONCAT(blocked, ',', i);
                ITERATE next_op;
            END IF;
        ELSEIF step <> 'release' OR held_by <> asker THEN
            SELECT expires INTO expiry FROM fenced_leases WHERE id = held_on;
            IF expiry <= clock THEN
                -- A renewal that came just in time may not have committed yet.
                SELECT expires INTO expiry FROM fenced_leases WHERE id = held_on LOCK IN SHARE MODE;
            END IF;
        END IF;
        IF step = 'release' AND NOT held_by <=> asker THEN
            DELETE w FROM fenced_waiters w FORCE INDEX (by_grant) WHERE w.grant_id = asker;
        END IF;

        IF held_by IS NOT NULL OR step IN ('check', 'release') THEN
            SELECT MAX(place) INTO last_place FROM fenced_waiters
            WHERE name = wanted AND namespace = space AND place > held_at;
            -- The holder has left or expired. The first live waiter follows it, past the dead ones.
            IF expiry <= clock THEN
                SET held_by = NULL, vacated = held_at;
                IF last_place IS NOT NULL THEN
                    SELECT w.place, w.grant_id, w.lease, clock, drawn, e.expires
                    INTO held_at, held_by, held_on, held_since, held_as, expiry
                    FROM fenced_waiters w FORCE INDEX (PRIMARY)
                    STRAIGHT_JOIN fenced_leases e FORCE INDEX (PRIMARY) ON e.id = w.lease
                    WHERE w.name = wanted AND w.namespace = space AND w.place > vacated AND e.expires > clock
                    ORDER BY w.place LIMIT 1;
                    DELETE FROM fenced_waiters WHERE name = wanted AND namespace = space
                        AND place > vacated AND place <= IF(held_by IS NULL, last_place, held_at);
                END IF;
                IF held_by IS NULL THEN
                    DELETE FROM fenced_locks WHERE name = wanted AND namespace = space;
                ELSE
                    REPLACE INTO fenced_locks VALUES (wanted, space, held_at, held_by, held_on, clock, drawn);
                END IF;
            END IF;
        END IF;

        IF step IN ('join', 'try') AND held_by IS NULL THEN
            -- Above every earlier place of the name, whose deleted rows may still await purging.
            INSERT INTO fenced_locks VALUES (wanted, space, drawn, asker, me, clock, drawn);
            SET held_by = asker, held_on = me, held_since = clock, held_as = drawn, expiry = my_expiry;
        ELSEIF step = 'join' THEN
            SET ahead = COALESCE(last_place, held_at) + 1 - held_at;
            INSERT INTO fenced_waiters VALUES (wanted, space, held_at + ahead, asker, me, clock);
        END IF;
    END WHILE;
    COMMIT;
    CALL fenced_lock_writable();

    -- Reading the outcome back costs as much as the work, so it is done only where it is not known.
    IF plan = 'o' AND step <> 'check' AND blocked = '' THEN
        SELECT 0, held_by, held_on, held_as, clock - held_since, expiry - clock, ahead;
    ELSEIF REPLACE(REPLACE(plan, 't', ''), 'f', '') <> '' THEN
        CALL fenced_lock_look(space, me, ops, blocked, drawn);
    ELSEIF plan <> '' THEN
        SELECT 0, IF(MID(plan, o.n, 1) = 't', UNHEX(o.grant_id), NULL), NULL, drawn, NULL, my_expiry - clock, NULL
        FROM JSON_TABLE(ops, '$[*]' COLUMNS (n FOR ORDINALITY, grant_id CHAR(32) PATH '$[2]')) AS o
        ORDER BY o.n;
    END IF;
END //

-- For clients of the first release. A database that they set up has their own.
CREATE PROCEDURE IF NOT EXISTS fenced_lock_exchange(space VARBINARY(64), me VARBINARY(16), ops JSON)
SQL SECURITY INVOKER
BEGIN
    CALL fenced_lock_exchange_2(space, me, ops);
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
