-- The hash of the pass that this one was given for.
ALTER TABLE passes ADD COLUMN parent TEXT;
-- When a used pass was used, for as long as it may be used again.
ALTER TABLE passes ADD COLUMN repeatable_since BIGINT;
