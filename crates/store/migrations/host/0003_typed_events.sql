-- Events have typed bodies from here on. The older ones are migrated as they are read, so no row changes. This migration
-- only makes an older version refuse the database, in place of misreading it.
SELECT 1;
