SET sql_log_bin = 0;
CREATE DATABASE IF NOT EXISTS fenced;
CREATE USER IF NOT EXISTS '{user}'@'%' IDENTIFIED BY '{password}' REQUIRE {transport};
GRANT ALL ON *.* TO '{user}'@'%' WITH GRANT OPTION;
