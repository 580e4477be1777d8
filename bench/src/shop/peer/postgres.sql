-- Each returns the outcome as the service stores it. A refusal is raised, since catching it would
-- cost every call a subtransaction. Of two calls at once under one key, the second fails on insert.

-- Without statistics, the join below would read every item.
ANALYZE inventory_items;

-- The items come in name order.
CREATE FUNCTION peer_order(
    space text, key text, print text, new_id text, skus text[], quantities bigint[]
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    answer text;
    place bigint;
    lines text := '';
BEGIN
    SELECT CASE fingerprint WHEN print THEN outcome ELSE '{"Err":"key_reused"}' END INTO answer
    FROM inventory_answers WHERE namespace = space AND idempotency_key = key;
    IF FOUND THEN RETURN answer; END IF;

    -- One statement costs a quarter less for 25 items, and saves nothing for a few.
    IF cardinality(skus) > 6 THEN
        WITH sales AS (
            UPDATE inventory_items
            SET stock = stock - quantity, sold = sold + quantity, sequence = sequence + 1
            FROM unnest(skus, quantities) wanted (item, quantity)
            WHERE namespace = space AND sku = item AND stock >= quantity
            RETURNING concat(',{"sku":', to_json(sku), ',"quantity":', quantity,
                ',"sequence":', sequence, ',"token":"0"}') AS line
        )
        SELECT string_agg(line, '') INTO STRICT lines FROM sales HAVING count(*) = cardinality(skus);
    ELSE
        FOR i IN 1 .. cardinality(skus) LOOP
            UPDATE inventory_items
            SET stock = stock - quantities[i], sold = sold + quantities[i], sequence = sequence + 1
            WHERE namespace = space AND sku = skus[i] AND stock >= quantities[i]
            RETURNING sequence INTO STRICT place;
            lines := concat(lines, ',{"sku":', to_json(skus[i]), ',"quantity":', quantities[i],
                ',"sequence":', place, ',"token":"0"}');
        END LOOP;
    END IF;

    lines := '[' || substr(lines, 2) || ']';
    answer := '{"Ok":{"order":{"id":"' || new_id || '","status":"placed","items":' || lines || '}}}';
    INSERT INTO inventory_orders VALUES (space, new_id, 'placed', lines);
    INSERT INTO inventory_answers VALUES (space, key, print, answer);
    RETURN answer;
END $$;

CREATE FUNCTION peer_pay(
    space text, key text, print text, new_id text, payer text, payee text, moved bigint
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    answer text;
    payer_first boolean := payer COLLATE "C" < payee;
    payer_place bigint;
    payer_has bigint;
    payee_place bigint;
    payee_has bigint;
BEGIN
    SELECT CASE fingerprint WHEN print THEN outcome ELSE '{"Err":"key_reused"}' END INTO answer
    FROM inventory_answers WHERE namespace = space AND idempotency_key = key;
    IF FOUND THEN RETURN answer; END IF;

    FOR turn IN 1 .. 2 LOOP
        IF (turn = 1) = payer_first THEN
            UPDATE inventory_accounts SET balance = balance - moved, sequence = sequence + 1
            WHERE namespace = space AND id = payer AND balance >= moved
            RETURNING sequence, balance INTO STRICT payer_place, payer_has;
        ELSE
            UPDATE inventory_accounts SET balance = balance + moved, sequence = sequence + 1
            WHERE namespace = space AND id = payee AND balance + moved <= 9007199254740991
            RETURNING sequence, balance INTO STRICT payee_place, payee_has;
        END IF;
    END LOOP;

    answer := concat('{"Ok":{"transfer":{"id":"', new_id, '","from":', to_json(payer),
        ',"to":', to_json(payee), ',"amount":', moved, ',"entries":[{"id":"', new_id,
        '","account":', to_json(payer), ',"sequence":', payer_place, ',"kind":"transfer","amount":',
        -moved, ',"balance":', payer_has, ',"token":"0"},{"id":"', new_id,
        '","account":', to_json(payee), ',"sequence":', payee_place, ',"kind":"transfer","amount":',
        moved, ',"balance":', payee_has, ',"token":"0"}]}}}');
    INSERT INTO inventory_entries VALUES
        (space, payer, payer_place, new_id, 'transfer', -moved, payer_has, 0),
        (space, payee, payee_place, new_id, 'transfer', moved, payee_has, 0);
    INSERT INTO inventory_answers VALUES (space, key, print, answer);
    RETURN answer;
END $$;
