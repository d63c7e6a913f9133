-- One machine's ledger, which belongs to one owner. A `doc` is JSON; the other columns are what queries select by.

CREATE TABLE counters (
    name TEXT PRIMARY KEY,
    value BIGINT NOT NULL
);
INSERT INTO counters (name, value) VALUES ('event', 0), ('task', 0), ('letter', 0);

CREATE TABLE events (
    id INTEGER PRIMARY KEY,
    doc TEXT NOT NULL
);

CREATE TABLE tasks (
    id INTEGER PRIMARY KEY,
    request TEXT NOT NULL UNIQUE,
    is_open BIGINT NOT NULL,
    doc TEXT NOT NULL
);
CREATE INDEX tasks_open ON tasks (id) WHERE is_open = 1;

CREATE TABLE questions (
    id INTEGER PRIMARY KEY,
    task BIGINT NOT NULL,
    is_open BIGINT NOT NULL,
    doc TEXT NOT NULL
);
CREATE INDEX questions_open ON questions (task) WHERE is_open = 1;

-- What each task's worker is to be told, in order.
CREATE TABLE letters (
    id INTEGER PRIMARY KEY,
    task BIGINT NOT NULL,
    is_read BIGINT NOT NULL,
    doc TEXT NOT NULL
);
CREATE INDEX letters_by_task ON letters (task, is_read, id);

-- The sends that this machine has taken, so that one sent again changes nothing.
CREATE TABLE sends (
    id TEXT PRIMARY KEY
) WITHOUT ROWID;
