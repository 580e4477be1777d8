-- SQLite has no procedures. An insert into one of these views does the same work as one statement,
-- and the caller then reads the answer. Writers take turns, so the order of the rows is of no account.

-- basket is [[sku, quantity], ...].
CREATE VIEW peer_order (space, asked, print, id, basket) AS SELECT 0, 0, 0, 0, 0;

CREATE TRIGGER peer_order_insert INSTEAD OF INSERT ON peer_order WHEN NOT EXISTS (
    SELECT 1 FROM inventory_answers WHERE namespace = new.space AND idempotency_key = new.asked
) BEGIN
    UPDATE inventory_items SET (stock, sold, sequence) = (
        SELECT stock - (value ->> 1), sold + (value ->> 1), sequence + 1
        FROM json_each(new.basket) WHERE value ->> 0 = sku)
    WHERE namespace = new.space AND sku IN (SELECT value ->> 0 FROM json_each(new.basket));

    INSERT INTO inventory_orders
    SELECT new.space, new.id, 'placed', iif(
        count(*) < json_array_length(new.basket), RAISE(ABORT, 'refused'),
        json_group_array(json_object(
            'sku', sku, 'quantity', value ->> 1, 'sequence', sequence, 'token', '0')))
    FROM json_each(new.basket) CROSS JOIN inventory_items
    WHERE namespace = new.space AND sku = value ->> 0 AND stock >= 0;

    INSERT INTO inventory_answers
    SELECT new.space, new.asked, new.print,
        '{"Ok":{"order":{"id":"' || id || '","status":"placed","items":' || items || '}}}'
    FROM inventory_orders WHERE namespace = new.space AND id = new.id;
END;

CREATE VIEW peer_pay (space, asked, print, id, payer, payee, moved) AS SELECT 0, 0, 0, 0, 0, 0, 0;

CREATE TRIGGER peer_pay_insert INSTEAD OF INSERT ON peer_pay WHEN NOT EXISTS (
    SELECT 1 FROM inventory_answers WHERE namespace = new.space AND idempotency_key = new.asked
) BEGIN
    UPDATE inventory_accounts
    SET balance = balance + iif(id = new.payer, -new.moved, new.moved), sequence = sequence + 1
    WHERE namespace = new.space AND id IN (new.payer, new.payee);

    INSERT INTO inventory_entries
    SELECT new.space, id, sequence, new.id, 'transfer',
        iif(id = new.payer, -new.moved, new.moved), balance, 0
    FROM inventory_accounts WHERE namespace = new.space AND id IN (new.payer, new.payee);

    INSERT INTO inventory_answers
    SELECT new.space, new.asked, new.print, iif(count(*) < 2, RAISE(ABORT, 'refused'),
        json_object('Ok', json_object('transfer', json_object(
            'id', new.id, 'from', new.payer, 'to', new.payee, 'amount', new.moved,
            'entries', json_group_array(json_object(
                'id', new.id, 'account', id, 'sequence', sequence, 'kind', 'transfer',
                'amount', iif(id = new.payer, -new.moved, new.moved), 'balance', balance,
                'token', '0') ORDER BY id = new.payee)))))
    FROM inventory_accounts WHERE namespace = new.space AND id IN (new.payer, new.payee)
        AND balance BETWEEN 0 AND 9007199254740991;
END;
