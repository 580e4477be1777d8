-- The fences that a transaction has entered, for protected tables to look up.
--
-- Each is " hex-of-schema.namespace.hex-of-name " in one of 32 settings, chosen by its hash. A
-- single list would be copied and searched for every row, and a setting for each name would stay
-- in the session's memory for good. The schema is written in, so that its name is not looked up.
EXECUTE format($create$
    CREATE OR REPLACE FUNCTION fenced_note_entry(space text, name bytea) RETURNS text
    LANGUAGE sql AS $$ SELECT set_config(%1$s, concat(current_setting(%1$s, true), %2$s), true) $$;

    -- False for a NULL name. A function in SQL would be parsed again for every statement.
    CREATE OR REPLACE FUNCTION fenced_entered(space text, name bytea) RETURNS boolean
    LANGUAGE plpgsql STABLE AS $$
    BEGIN
        RETURN (strpos(current_setting(%1$s, true), %2$s) > 0) IS TRUE;
    END $$
$create$,
    $setting$'fenced.entered_' || (hashtext(encode(name, 'hex')) & 31)::text$setting$,
    format($entry$' %s.' || space || '.' || encode(name, 'hex') || ' '$entry$,
        encode(convert_to(home, 'UTF8'), 'hex')));

-- Whoever writes to a protected table calls the second, through the conditions of the triggers.
GRANT EXECUTE ON FUNCTION fenced_note_entry, fenced_entered TO PUBLIC;
