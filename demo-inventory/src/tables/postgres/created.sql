SELECT count(to_regclass('inventory_version'))
