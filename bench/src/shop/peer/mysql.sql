-- As in postgres.sql. An UPDATE returns nothing here, so it leaves its results in variables.

-- basket is [[sku, quantity], ...], in name order.
CREATE PROCEDURE peer_order(
    space VARBINARY(64), asked VARBINARY(256), print VARBINARY(64), new_id VARBINARY(200),
    basket TEXT CHARSET utf8mb4
) BEGIN
    DECLARE answer, sold_lines MEDIUMBLOB;
    DECLARE item VARBINARY(200);
    DECLARE quantity BIGINT;
    DECLARE i INT DEFAULT 0;
    DECLARE length INT DEFAULT JSON_LENGTH(basket);
    DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK; RESIGNAL; END;

    START TRANSACTION;
    SELECT MAX(IF(fingerprint = print, outcome, '{"Err":"key_reused"}')) INTO answer
    FROM inventory_answers WHERE namespace = space AND idempotency_key = asked;
    IF answer IS NULL THEN
        WHILE i < length DO
            SET item = JSON_VALUE(basket, CONCAT('$[', i, '][0]')),
                quantity = JSON_VALUE(basket, CONCAT('$[', i, '][1]')), i = i + 1;
            UPDATE inventory_items
            SET stock = stock - quantity, sold = sold + quantity, sequence = @place := sequence + 1
            WHERE namespace = space AND sku = item AND stock >= quantity;
            IF ROW_COUNT() = 0 THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'refused'; END IF;
            SET sold_lines = CONCAT_WS(',', sold_lines, CONCAT(
                '{"sku":', JSON_QUOTE(CONVERT(item USING utf8mb4)), ',"quantity":', quantity,
                ',"sequence":', @place, ',"token":"0"}'));
        END WHILE;
        SET answer = CONCAT(
            '{"Ok":{"order":{"id":"', new_id, '","status":"placed","items":[', sold_lines, ']}}}');
        INSERT INTO inventory_orders VALUES (space, new_id, 'placed', CONCAT('[', sold_lines, ']'));
        INSERT INTO inventory_answers VALUES (space, asked, print, answer);
    END IF;
    COMMIT;
    SELECT answer;
END;

CREATE PROCEDURE peer_pay(
    space VARBINARY(64), asked VARBINARY(256), print VARBINARY(64), new_id VARBINARY(200),
    payer VARBINARY(200), payee VARBINARY(200), moved BIGINT
) BEGIN
    DECLARE answer MEDIUMBLOB;
    DECLARE payer_json TEXT CHARSET utf8mb4 DEFAULT JSON_QUOTE(CONVERT(payer USING utf8mb4));
    DECLARE payee_json TEXT CHARSET utf8mb4 DEFAULT JSON_QUOTE(CONVERT(payee USING utf8mb4));
    DECLARE turn INT DEFAULT 1;
    DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK; RESIGNAL; END;

    START TRANSACTION;
    SELECT MAX(IF(fingerprint = print, outcome, '{"Err":"key_reused"}')) INTO answer
    FROM inventory_answers WHERE namespace = space AND idempotency_key = asked;
    IF answer IS NULL THEN
        WHILE turn <= 2 DO
            IF (turn = 1) = (payer < payee) THEN
                UPDATE inventory_accounts
                SET balance = @payer_has := balance - moved, sequence = @payer_place := sequence + 1
                WHERE namespace = space AND id = payer AND balance >= moved;
            ELSE
                UPDATE inventory_accounts
                SET balance = @payee_has := balance + moved, sequence = @payee_place := sequence + 1
                WHERE namespace = space AND id = payee AND balance + moved <= 9007199254740991;
            END IF;
            IF ROW_COUNT() = 0 THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'refused'; END IF;
            SET turn = turn + 1;
        END WHILE;
        SET answer = CONCAT('{"Ok":{"transfer":{"id":"', new_id, '","from":', payer_json,
            ',"to":', payee_json, ',"amount":', moved, ',"entries":[{"id":"', new_id,
            '","account":', payer_json, ',"sequence":', @payer_place, ',"kind":"transfer","amount":',
            -moved, ',"balance":', @payer_has, ',"token":"0"},{"id":"', new_id,
            '","account":', payee_json, ',"sequence":', @payee_place, ',"kind":"transfer","amount":',
            moved, ',"balance":', @payee_has, ',"token":"0"}]}}}');
        INSERT INTO inventory_entries VALUES
            (space, payer, @payer_place, new_id, 'transfer', -moved, @payer_has, 0),
            (space, payee, @payee_place, new_id, 'transfer', moved, @payee_has, 0);
        INSERT INTO inventory_answers VALUES (space, asked, print, answer);
    END IF;
    COMMIT;
    SELECT answer;
END;
