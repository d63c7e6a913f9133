-- A task's state, or 'review' while its work has yet to land; and what a search for it looks in, in lower case.
ALTER TABLE tasks ADD COLUMN stage TEXT NOT NULL DEFAULT '';
ALTER TABLE tasks ADD COLUMN words TEXT NOT NULL DEFAULT '';
CREATE INDEX tasks_by_stage ON tasks (account, stage, seq);

-- Whether a send waited for a machine that was away.
ALTER TABLE sends ADD COLUMN was_held BIGINT NOT NULL DEFAULT 0;
