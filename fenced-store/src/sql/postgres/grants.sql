GRANT SELECT ON fenced_store_version TO $role;
GRANT SELECT, INSERT, UPDATE, DELETE ON fenced_floors, fenced_fences, fenced_jobs TO $role;
GRANT EXECUTE ON FUNCTION fenced_mark, fenced_advance, fenced_enter, fenced_family TO $role;
