ALTER TABLE accounts ADD COLUMN name TEXT NOT NULL DEFAULT 'operator';
ALTER TABLE accounts ADD COLUMN is_disabled BIGINT NOT NULL DEFAULT 0;
-- Who may sign in to it through the team's provider. The first to do so with `email` becomes its `identity`.
ALTER TABLE accounts ADD COLUMN email TEXT;
ALTER TABLE accounts ADD COLUMN identity TEXT;
ALTER TABLE accounts ADD COLUMN quotas TEXT NOT NULL DEFAULT '{}';
CREATE UNIQUE INDEX accounts_by_name ON accounts (name);
CREATE UNIQUE INDEX accounts_by_email ON accounts (email);
CREATE UNIQUE INDEX accounts_by_identity ON accounts (identity);

-- What all of a hub's processes have to agree on.
CREATE TABLE settings (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
);

-- The replica that delivers to it.
ALTER TABLE listeners ADD COLUMN replica BIGINT;
ALTER TABLE sends ADD COLUMN request_id TEXT;
ALTER TABLE hook_events ADD COLUMN received_at BIGINT;

CREATE INDEX events_by_age ON events (account, received_at, seq);
CREATE INDEX sends_by_age ON sends (account, created_at);
CREATE INDEX send_keys_by_age ON send_keys (account, created_at);
CREATE INDEX hook_events_by_age ON hook_events (account, received_at);
CREATE INDEX attachments_by_age ON attachments (account, received_at);
CREATE INDEX passes_by_account ON passes (account, expires_at);
