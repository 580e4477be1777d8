-- expires is in milliseconds since 1970, and 0 while the name is free.
CREATE TABLE IF NOT EXISTS leases (
    name varchar(200) PRIMARY KEY,
    owner bigint NOT NULL,
    expires bigint NOT NULL
)
