CONCAT_WS('/', @@GLOBAL.server_id /*!80000 , @@server_uuid */, (
    SELECT FLOOR(UNIX_TIMESTAMP(create_time)) FROM information_schema.tables
    WHERE table_schema = {database} AND table_name = 'fenced_store_version'))
