SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;
SET SESSION autocommit = 1, completion_type = 'NO_CHAIN', sql_safe_updates = 0, sql_big_selects = 1,
    sql_select_limit = 18446744073709551615, sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION',
    unique_checks = 1, time_zone = '+00:00', innodb_lock_wait_timeout = 1, lock_wait_timeout = 5,
    group_concat_max_len = 1024 /*M! , optimizer_switch = 'subquery_cache=off' */;
-- A server has these only if it can be a member of such a cluster.
SHOW VARIABLES WHERE Variable_name IN (
    'wsrep_on', 'wsrep_provider', 'group_replication_group_name',
    'group_replication_single_primary_mode')
