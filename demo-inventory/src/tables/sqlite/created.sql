SELECT count(*) FROM sqlite_master WHERE name = 'inventory_version'
