-- The writes that a table under `protect --warn` has let through. A trigger cannot reach the server's
-- log, and its warnings do not reach the client.
CREATE TABLE IF NOT EXISTS {site}.fenced_unfenced (
    id BIGINT AUTO_INCREMENT PRIMARY KEY,
    table_name VARCHAR(64) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin NOT NULL,
    written_at DATETIME NOT NULL DEFAULT CURRENT_TIMESTAMP,
    written_by TEXT CHARACTER SET utf8mb4,
    complaint TEXT CHARACTER SET utf8mb4
) ENGINE = InnoDB
