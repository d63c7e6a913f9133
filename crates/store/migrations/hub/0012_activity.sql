-- The time of the task's last event, by its machine's clock. A task from an older version has none until it changes.
ALTER TABLE tasks ADD COLUMN updated_at BIGINT NOT NULL DEFAULT 0;
CREATE INDEX tasks_by_change ON tasks (account, updated_at);
