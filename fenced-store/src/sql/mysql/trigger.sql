BEGIN
    -- Whether the row's fence was entered: by the Rust guard, which holds its mark, or by fenced_enter.
    DECLARE fenced_name LONGBLOB DEFAULT {name};
    DECLARE fenced_now VARBINARY(32);
    DECLARE fenced_found INT;
    DECLARE fenced_complaint TEXT CHARACTER SET utf8mb4;

    -- A mark lasts as long as its XA transaction, which takes no write once it has failed.
    SET fenced_found = fenced_name IS NOT NULL AND IS_USED_LOCK({mark}) <=> CONNECTION_ID();
    IF NOT fenced_found
        AND LOCATE(CONCAT(' ', HEX('{namespace}'), '.', HEX(fenced_name), ' '), CAST(@fenced_entered AS BINARY))
    THEN
        -- The variables outlive their transaction. After a commit its id has changed. That is slow
        -- to ask, so the answer serves the whole statement, during which NOW stands still.
        IF NOT (@fenced_known_at <=> NOW(6)) THEN
            CALL fenced_transaction(fenced_now);
            IF fenced_now = @fenced_transaction /*M! AND @@in_transaction */ THEN
                SET @fenced_known_at = NOW(6);
            END IF;
        END IF;
        -- After a rollback or a deadlock the entry has gone from the fence. MariaDB's id misses a
        -- commit by SET autocommit = 1, and then this lock still keeps a stale holder out.
        IF @fenced_known_at <=> NOW(6) THEN
            SELECT COUNT(*) INTO fenced_found FROM fenced_fences FORCE INDEX (PRIMARY)
            WHERE namespace = '{namespace}' AND name = fenced_name AND grant_id IS NOT NULL
                AND entry = CONCAT_WS('.', @fenced_entry, number, commits) LIMIT 1 LOCK IN SHARE MODE;
        END IF;
    END IF;

    IF NOT fenced_found THEN
        SET fenced_complaint = CONCAT('unfenced {event} on ', {table}, ': ', IF(fenced_name IS NULL,
            'a column in the lock name is NULL, so no lock covers the row',
            CONCAT('the transaction has to enter ', JSON_QUOTE(CONVERT(fenced_name USING utf8mb4)))));
        {consequence};
    END IF;
END;
