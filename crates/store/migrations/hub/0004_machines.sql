-- The time of the event `last_event`, by which a machine can tell that its ledger is no longer the one that sent it.
ALTER TABLE machines ADD COLUMN last_event_at TEXT;

-- The id that people see, which for an entry of a work log is the log's. Null once the machine's ids have started over.
ALTER TABLE events ADD COLUMN number BIGINT;
UPDATE events SET number = id;
CREATE INDEX events_by_number ON events (account, number);

-- A held send was taken while its machine was away and has never left the hub, so it can still be taken back.
ALTER TABLE sends ADD COLUMN is_held BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sends ADD COLUMN ledger_only BIGINT NOT NULL DEFAULT 0;
-- The machine's `last_event` when the send was taken.
ALTER TABLE sends ADD COLUMN seen BIGINT NOT NULL DEFAULT 0;

-- Computers that have asked to join. One has no account until an owner has decided.
CREATE TABLE joins (
    hash TEXT PRIMARY KEY,
    code TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    scope TEXT NOT NULL,
    expires_at BIGINT NOT NULL,
    account BIGINT REFERENCES accounts (id),
    is_allowed BIGINT NOT NULL DEFAULT 0
);
