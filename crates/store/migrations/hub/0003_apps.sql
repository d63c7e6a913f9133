ALTER TABLE accounts ADD COLUMN agent_control BIGINT NOT NULL DEFAULT 1;

-- What stands in for a credential for a time: sign-in links, browser sessions, and OAuth's codes and tokens.
CREATE TABLE passes (
    hash TEXT PRIMARY KEY,
    account BIGINT NOT NULL REFERENCES accounts (id),
    kind TEXT NOT NULL,
    credential TEXT NOT NULL,
    expires_at BIGINT NOT NULL,
    is_used BIGINT NOT NULL,
    doc TEXT NOT NULL
);
CREATE INDEX passes_by_credential ON passes (credential);
CREATE INDEX passes_by_expiry ON passes (expires_at);

-- The credentials that came from the owner's consent.
CREATE TABLE apps (
    credential TEXT PRIMARY KEY,
    account BIGINT NOT NULL REFERENCES accounts (id),
    doc TEXT NOT NULL
);

-- Whoever is told of events: an app's subscription, or one of the owner's notifiers, which has no credential.
-- Its caller writes `terms` and its courier `progress`, so neither can undo the other's write.
CREATE TABLE listeners (
    account BIGINT NOT NULL REFERENCES accounts (id),
    id TEXT NOT NULL,
    credential TEXT,
    terms TEXT NOT NULL,
    progress TEXT NOT NULL,
    PRIMARY KEY (account, id)
);

CREATE TABLE hooks (
    id TEXT PRIMARY KEY,
    account BIGINT NOT NULL REFERENCES accounts (id),
    name TEXT NOT NULL,
    secret TEXT NOT NULL,
    UNIQUE (account, name)
);

CREATE TABLE hook_events (
    account BIGINT NOT NULL REFERENCES accounts (id),
    seq BIGINT NOT NULL,
    hook TEXT NOT NULL,
    -- A hash of what the sender signed, by which a repeat is known.
    identity TEXT NOT NULL,
    doc TEXT NOT NULL,
    PRIMARY KEY (account, seq),
    UNIQUE (hook, identity)
);

CREATE TABLE audit (
    account BIGINT NOT NULL REFERENCES accounts (id),
    seq BIGINT NOT NULL,
    doc TEXT NOT NULL,
    PRIMARY KEY (account, seq)
);
