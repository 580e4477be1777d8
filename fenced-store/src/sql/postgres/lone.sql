-- A statement that does nothing but enter, and is a transaction by itself, guards nothing.
--
-- That shows at the commit alone: a driver may send its writes behind it with no BEGIN, and commit
-- them all with one Sync. Each statement sets statement_timestamp(), a COMMIT too, and a Sync does not.
CREATE OR REPLACE FUNCTION fenced_refuse_lone() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('fenced.lone', true) = encode(timestamptz_send(statement_timestamp()), 'hex') THEN
        RAISE 'fenced_enter guards nothing outside a transaction' USING ERRCODE = 'FN004',
            HINT = 'Put BEGIN before it and COMMIT after the writes, or run psql with -1.';
    END IF;
    RETURN NULL;
END $$;

-- Nothing but fenced_enter assigns to that column.
IF NOT EXISTS (
    SELECT FROM pg_trigger WHERE tgrelid = 'fenced_fences'::regclass AND tgname = 'fenced_lone'
) THEN
    CREATE CONSTRAINT TRIGGER fenced_lone AFTER UPDATE OF namespace ON fenced_fences
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION fenced_refuse_lone();
END IF;
