GRANT SELECT ON fenced_store_version TO $role;
GRANT SELECT, INSERT, UPDATE, DELETE ON fenced_floors TO $role;
GRANT SELECT, INSERT, UPDATE, DELETE ON fenced_fences TO $role;
GRANT SELECT, INSERT, UPDATE, DELETE ON fenced_jobs TO $role;
