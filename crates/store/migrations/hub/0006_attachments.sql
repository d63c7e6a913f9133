-- The bytes of what workers attach, in base64. The events that name them have the rest.
CREATE TABLE attachments (
    account BIGINT NOT NULL REFERENCES accounts (id),
    id TEXT NOT NULL,
    received_at BIGINT NOT NULL,
    media_type TEXT NOT NULL,
    data TEXT NOT NULL,
    PRIMARY KEY (account, id)
);
