-- The work log that `tieline task` keeps. Its ids come from the same counters as the ledger's own, so none means two things.
CREATE TABLE log_tasks (
    id INTEGER PRIMARY KEY,
    doc TEXT NOT NULL
);

CREATE TABLE log_entries (
    id INTEGER PRIMARY KEY,
    dedupe TEXT UNIQUE,
    doc TEXT NOT NULL
);

-- What the host remembers of an outside supervisor, each kind of record on a shelf, in the order it was put there.
CREATE TABLE kept (
    place INTEGER PRIMARY KEY,
    shelf TEXT NOT NULL,
    name TEXT NOT NULL,
    doc TEXT NOT NULL,
    UNIQUE (shelf, name)
);
