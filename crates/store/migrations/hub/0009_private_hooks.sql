-- A private hook's calls are only context for tasks. Its events' `doc` is null, and they are kept to know a repeat by.
ALTER TABLE hooks ADD COLUMN is_private BIGINT NOT NULL DEFAULT 0;
