-- PostgreSQL only. What running replicas know of each other, none of which is in a backup.

-- A replica is alive for as long as it holds the advisory lock with its id.
CREATE TABLE replicas (
    id BIGINT PRIMARY KEY,
    address TEXT NOT NULL
);

-- Where each machine is linked. A row counts while its replica is alive.
CREATE TABLE links (
    account BIGINT NOT NULL,
    machine TEXT NOT NULL,
    replica BIGINT NOT NULL,
    -- In microseconds. With `replica` it names the link.
    dialled_at BIGINT NOT NULL,
    trouble TEXT,
    -- Why it has been told to end.
    ending TEXT,
    PRIMARY KEY (account, machine)
);

-- Rate limits: when each budget will be whole again, in microseconds. A crash may forget them.
CREATE UNLOGGED TABLE budgets (
    name TEXT PRIMARY KEY,
    whole_at BIGINT NOT NULL
);
