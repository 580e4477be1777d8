-- The guard for programs in other languages. The Rust guard calls none of this.
--
-- Dropping a procedure drops its grants, so these are never replaced, and one whose rules change
-- needs a new name. They are not functions, which take SUPER to create where there is a binary log.

-- A procedure keeps the mode that it was created in, and some modes change what this SQL means.
SET @fenced_sql_mode = @@sql_mode, sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION';

DELIMITER //

-- Tells the session's transaction from its earlier ones, or gives NULL if the server will not say.
-- It runs as its definer, because MySQL takes a privilege to show that.
CREATE PROCEDURE IF NOT EXISTS fenced_transaction(OUT id VARBINARY(32))
SQL SECURITY DEFINER
BEGIN
    DECLARE CONTINUE HANDLER FOR SQLEXCEPTION SET id = NULL;

    -- MariaDB has no such id, but counts the statements that begin or end a transaction.
    SELECT COALESCE(NULL
        /*!80016 , (SELECT event_id FROM performance_schema.events_transactions_current
            WHERE thread_id = PS_CURRENT_THREAD_ID() AND state = 'ACTIVE') */
        /*M! , (SELECT SUM(variable_value) FROM information_schema.session_status
            WHERE variable_name LIKE 'COM%' AND variable_name NOT LIKE '%TEMPORARY%'
            AND variable_name REGEXP CONCAT('^COM_(BEGIN|COMMIT|ROLLBACK$|XA_(START|COMMIT|ROLLBACK)|ALTER',
                '|CREATE|DROP|RENAME|TRUNCATE|LOCK|ANALYZE|CHECK$|OPTIMIZE|REPAIR|FLUSH|GRANT|REVOKE)')) */
    ) INTO id LIMIT 1;
END //

-- An error ends no transaction here. Without this, a refused caller would keep the fence's row locked,
-- and could go on to write. It stands apart because a function may not call what has a ROLLBACK in it.
CREATE PROCEDURE IF NOT EXISTS fenced_abort()
SQL SECURITY INVOKER
BEGIN
    ROLLBACK AND NO CHAIN NO RELEASE;
    START TRANSACTION READ ONLY;
END //

-- What fenced_enter does for each token.
CREATE PROCEDURE IF NOT EXISTS fenced_enter_one(line TEXT CHARACTER SET latin1 COLLATE latin1_bin)
SQL SECURITY INVOKER
BEGIN
    DECLARE space, lock_name, wanted_grant, held_grant, held_at, here, this_transaction VARBINARY(256);
    DECLARE wanted, held, held_commits, seen BIGINT;
    DECLARE complaint TEXT CHARACTER SET utf8mb4;

    BEGIN
        DECLARE EXIT HANDLER FOR 1305 SIGNAL SQLSTATE 'FN004' SET MESSAGE_TEXT =
            'fenced_enter guards nothing outside a transaction: begin one first';
        -- In autocommit no savepoint is kept.
        SAVEPOINT fenced_enter;
        RELEASE SAVEPOINT fenced_enter;
    END;

    BEGIN
        DECLARE CONTINUE HANDLER FOR NOT FOUND BEGIN END;
        DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN
            -- Inside a function or an XA transaction, the caller has to roll back.
            BEGIN
                DECLARE CONTINUE HANDLER FOR SQLEXCEPTION BEGIN END;
                CALL fenced_abort();
            END;
            RESIGNAL;
        END;

        IF (line REGEXP '^f1[.][^.]+[.][0-9]+[.][0-9a-f]{32}[.]([0-9a-f][0-9a-f])+$') IS NOT TRUE THEN
            SIGNAL SQLSTATE '22023' SET MESSAGE_TEXT =
                'not a fencing token: pass the whole line that is in FENCED_TOKEN';
        END IF;
        IF $read_only THEN
            SIGNAL SQLSTATE '25006' SET MESSAGE_TEXT = 'the server is a standby, or is read-only';
        END IF;
        SET space = SUBSTRING_INDEX(SUBSTRING_INDEX(line, '.', 2), '.', -1),
            wanted = SUBSTRING_INDEX(SUBSTRING_INDEX(line, '.', 3), '.', -1),
            wanted_grant = UNHEX(SUBSTRING_INDEX(SUBSTRING_INDEX(line, '.', 4), '.', -1)),
            lock_name = UNHEX(SUBSTRING_INDEX(line, '.', -1));

        -- The lock comes before any plain read, which would fix the transaction's snapshot.
        SELECT number, grant_id, incarnation, commits INTO held, held_grant, held_at, held_commits
        FROM fenced_fences FORCE INDEX (PRIMARY) WHERE namespace = space AND name = lock_name
        LIMIT 1 FOR UPDATE;
        IF held IS NULL THEN
            SELECT number INTO held FROM fenced_floors WHERE namespace = space LIMIT 1;
        END IF;
        SELECT $incarnation INTO here LIMIT 1;
        IF (held = wanted AND held_grant = wanted_grant AND held_at = here) IS NOT TRUE THEN
            SET complaint = CONCAT('token ', wanted, ' for lock "',
                LEFT(CONVERT(lock_name USING utf8mb4), 40), '" ',
                IF(held >= wanted, 'is stale', 'was never claimed, or the store has lost its claim'));
            SIGNAL SQLSTATE 'FN001' SET MESSAGE_TEXT = complaint;
        END IF;

        -- T2 reads something, T1 enters and commits, T2 enters. At REPEATABLE READ it would go on,
        -- blind to T1's writes.
        SELECT COUNT(*) INTO seen FROM fenced_fences
        WHERE namespace = space AND name = lock_name AND number = held AND commits = held_commits
        LIMIT 1;
        IF seen = 0 THEN
            SIGNAL SQLSTATE '40001' SET MESSAGE_TEXT =
                'the snapshot is older than the fence: start again, and enter before reading';
        END IF;

        -- What the triggers of protected tables go by. See trigger.sql.
        CALL fenced_transaction(this_transaction);
        IF (this_transaction = @fenced_transaction) IS NOT TRUE THEN
            SET @fenced_transaction = this_transaction, @fenced_entered = '',
                @fenced_entry = CONCAT(CONNECTION_ID(), '.', UUID());
        END IF;
        SET @fenced_entered = CONCAT(@fenced_entered, ' ', HEX(space), '.', HEX(lock_name), ' '),
            @fenced_known_at = NOW(6);

        UPDATE fenced_fences FORCE INDEX (PRIMARY)
        SET commits = held_commits + 1, entry = CONCAT_WS('.', @fenced_entry, held, held_commits + 1)
        WHERE namespace = space AND name = lock_name;
    END;
END //

-- Makes the calling transaction a guarded one, or raises FN001 if the token is not the current
-- claim. It never claims. It takes several tokens too, with spaces between. In one call or in
-- several, enter them in byte order of their names.
CREATE PROCEDURE IF NOT EXISTS fenced_enter(token MEDIUMBLOB)
SQL SECURITY INVOKER
BEGIN
    DECLARE rest MEDIUMTEXT CHARACTER SET latin1 COLLATE latin1_bin
        DEFAULT TRIM(REGEXP_REPLACE(CONVERT(token USING latin1), '[[:space:]]+', ' '));
    REPEAT
        CALL fenced_enter_one(LEFT(SUBSTRING_INDEX(rest, ' ', 1), 1000));
        SET rest = SUBSTR(rest, LENGTH(SUBSTRING_INDEX(rest, ' ', 1)) + 2);
    UNTIL rest = '' END REPEAT;
END //

DELIMITER ;

SET sql_mode = @fenced_sql_mode;
