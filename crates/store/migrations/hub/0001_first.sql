-- Times are milliseconds since 1970. A `doc` is JSON; the other columns are what queries select by.

CREATE TABLE accounts (
    id BIGINT PRIMARY KEY,
    -- Cursors come from this row, locked until commit, because sequences commit out of order.
    last_seq BIGINT NOT NULL
);
INSERT INTO accounts (id, last_seq) VALUES (1, 0);

CREATE TABLE credentials (
    id TEXT PRIMARY KEY,
    account BIGINT NOT NULL REFERENCES accounts (id),
    name TEXT NOT NULL,
    scope TEXT NOT NULL,
    hash TEXT NOT NULL UNIQUE,
    created_at BIGINT NOT NULL,
    revoked_at BIGINT
);
CREATE UNIQUE INDEX credentials_by_name ON credentials (account, name) WHERE revoked_at IS NULL;

CREATE TABLE machines (
    account BIGINT NOT NULL REFERENCES accounts (id),
    name TEXT NOT NULL,
    last_event BIGINT NOT NULL,
    seen_at BIGINT NOT NULL,
    profile TEXT NOT NULL,
    PRIMARY KEY (account, name)
);

CREATE TABLE sends (
    account BIGINT NOT NULL REFERENCES accounts (id),
    id TEXT NOT NULL,
    seq BIGINT NOT NULL,
    credential TEXT NOT NULL,
    machine TEXT NOT NULL,
    kind TEXT NOT NULL,
    send_key TEXT,
    fingerprint TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    -- The order, until the machine has it. From then on the words live in the ledger and its events.
    outgoing TEXT,
    receipt TEXT NOT NULL,
    PRIMARY KEY (account, id)
);
CREATE INDEX sends_outbox ON sends (account, machine, seq) WHERE outgoing IS NOT NULL;
CREATE INDEX sends_by_words ON sends (credential, fingerprint, created_at);
CREATE INDEX sends_by_sender ON sends (credential, seq);

CREATE TABLE send_keys (
    account BIGINT NOT NULL REFERENCES accounts (id),
    credential TEXT NOT NULL,
    send_key TEXT NOT NULL,
    send TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (credential, send_key)
);

CREATE TABLE tasks (
    account BIGINT NOT NULL REFERENCES accounts (id),
    id BIGINT NOT NULL,
    machine TEXT NOT NULL,
    -- When the hub first saw it. Lists page by this, so a task that changes keeps its place.
    seq BIGINT NOT NULL,
    doc TEXT NOT NULL,
    PRIMARY KEY (account, id, machine)
);
CREATE INDEX tasks_by_age ON tasks (account, seq);

CREATE TABLE questions (
    account BIGINT NOT NULL REFERENCES accounts (id),
    id BIGINT NOT NULL,
    machine TEXT NOT NULL,
    task BIGINT NOT NULL,
    seq BIGINT NOT NULL,
    is_open BIGINT NOT NULL,
    doc TEXT NOT NULL,
    PRIMARY KEY (account, id, machine)
);
CREATE INDEX questions_open ON questions (account, seq) WHERE is_open = 1;

CREATE TABLE events (
    account BIGINT NOT NULL REFERENCES accounts (id),
    seq BIGINT NOT NULL,
    machine TEXT NOT NULL,
    id BIGINT NOT NULL,
    task BIGINT,
    kind TEXT NOT NULL,
    received_at BIGINT NOT NULL,
    doc TEXT NOT NULL,
    PRIMARY KEY (account, seq),
    UNIQUE (account, id, machine)
);
CREATE INDEX events_by_task ON events (account, task, seq);

-- How far each credential has read, for callers that pass no cursor.
CREATE TABLE bookmarks (
    account BIGINT NOT NULL REFERENCES accounts (id),
    credential TEXT NOT NULL,
    feed TEXT NOT NULL,
    seq BIGINT NOT NULL,
    PRIMARY KEY (credential, feed)
);
