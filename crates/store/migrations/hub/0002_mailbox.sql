-- A `doc` is the record as the routes give it. `sender` is a credential's id, or '' for the home's own mailbox token.

CREATE TABLE mailboxes (
    account BIGINT PRIMARY KEY REFERENCES accounts (id),
    -- Kept apart from the rows, so that pruning never leads to an id being used again.
    last_message BIGINT NOT NULL,
    last_reply BIGINT NOT NULL
);

CREATE TABLE messages (
    account BIGINT NOT NULL REFERENCES accounts (id),
    id BIGINT NOT NULL,
    sender TEXT NOT NULL,
    -- As JSON, because it may hold a NUL, which PostgreSQL's text cannot.
    client_id TEXT,
    is_answered BIGINT NOT NULL,
    claim TEXT,
    doc TEXT NOT NULL,
    PRIMARY KEY (account, id)
);
CREATE INDEX messages_by_sender ON messages (account, sender, id);
CREATE INDEX messages_by_client_id ON messages (account, sender, client_id, id) WHERE client_id IS NOT NULL;
CREATE INDEX messages_pending ON messages (account, is_answered, id) WHERE is_answered = 0;

CREATE TABLE replies (
    account BIGINT NOT NULL REFERENCES accounts (id),
    id BIGINT NOT NULL,
    sender TEXT NOT NULL,
    message BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    doc TEXT NOT NULL,
    PRIMARY KEY (account, id)
);
CREATE INDEX replies_by_sender ON replies (account, sender, id);
CREATE INDEX replies_by_message ON replies (account, message, id);
