SET SESSION sql_safe_updates = IF(
    CAST(@@global.read_only AS CHAR) IN ('0', 'OFF') AND NOT @@global.innodb_read_only
        /*M! AND NOT @@global.tx_read_only */ /*!80000 AND NOT @@global.transaction_read_only */,
    'OFF', 'read-only')
