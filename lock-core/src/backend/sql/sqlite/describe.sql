-- The last column makes SQLite open the write-ahead log, if there is one.
SELECT file, (SELECT journal_mode FROM pragma_journal_mode), (SELECT count(*) FROM sqlite_schema)
FROM pragma_database_list WHERE name = 'main'
