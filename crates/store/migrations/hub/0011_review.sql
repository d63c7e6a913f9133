-- What the task needs its owner for, or '' if nothing; and whether the owner has waved that away.
ALTER TABLE tasks ADD COLUMN attention TEXT NOT NULL DEFAULT '';
ALTER TABLE tasks ADD COLUMN is_dismissed BIGINT NOT NULL DEFAULT 0;
-- The first attempt of its race, or its own id. A task from an older version has none until it has been indexed.
ALTER TABLE tasks ADD COLUMN first_attempt BIGINT;
-- The account's sequence number when a page last showed the task to the owner.
ALTER TABLE tasks ADD COLUMN shown_seq BIGINT NOT NULL DEFAULT 0;
ALTER TABLE tasks DROP COLUMN words;
CREATE INDEX tasks_in_inbox ON tasks (account, machine, first_attempt, attention, seq)
    WHERE attention <> '' AND is_dismissed = 0;
CREATE INDEX tasks_to_index ON tasks (account) WHERE first_attempt IS NULL;

-- What a search looks in, in lower case and with each word once. `labels` is what stays when the task's history goes.
CREATE TABLE task_words (
    account BIGINT NOT NULL REFERENCES accounts (id),
    -- The task's own `seq`.
    seq BIGINT NOT NULL,
    changed_at BIGINT NOT NULL,
    words TEXT NOT NULL,
    labels TEXT NOT NULL,
    PRIMARY KEY (account, seq)
);

-- The owner's comments on a task's changes, and what they have seen of those.
CREATE TABLE reviews (
    account BIGINT NOT NULL REFERENCES accounts (id),
    machine TEXT NOT NULL,
    task BIGINT NOT NULL,
    changed_at BIGINT NOT NULL,
    unsent_comments BIGINT NOT NULL,
    doc TEXT NOT NULL,
    PRIMARY KEY (account, task, machine)
);
