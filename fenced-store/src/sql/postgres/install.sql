{tables}
IF (SELECT max(version) FROM fenced_store_version) > {tables_version} THEN
    RAISE 'the store has newer tables than this script: upgrade Fenced' USING ERRCODE = 'FN003';
END IF;

-- Newer routines serve older clients too, and are left in place.
IF ({stored_routines}) <= {routines_version} THEN

{routines}
END IF;

-- From version 1. Its claims pass to this server. No row is rewritten.
IF NOT EXISTS (
    SELECT FROM pg_attribute WHERE attrelid = 'fenced_fences'::regclass AND attname = 'incarnation'
) THEN
    EXECUTE format('ALTER TABLE fenced_fences ADD incarnation text NOT NULL DEFAULT %L, '
        'ADD commits bigint NOT NULL DEFAULT 0', fenced_incarnation());
    ALTER TABLE fenced_fences ALTER incarnation DROP DEFAULT, SET (fillfactor = 40);
END IF;
INSERT INTO fenced_store_version VALUES ({tables_version}) ON CONFLICT DO NOTHING;
