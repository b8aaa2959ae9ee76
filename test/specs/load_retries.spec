# What a replace has read or decided before a wait must still hold after it.

setup
{
  CREATE TABLE t (day date, other date, id int, n int);
  INSERT INTO t SELECT '2026-05-12', '2026-05-13', id, 0 FROM generate_series(1, 3) id;
  CREATE FUNCTION counts(result jsonb) RETURNS text LANGUAGE sql
    RETURN format('+%s -%s =%s', result->'inserted', result->'deleted', result->'unchanged');
  CREATE ROLE regress_racer;
  GRANT USAGE ON SCHEMA idem TO regress_racer;
  GRANT ALL ON t TO regress_racer;
  ALTER TABLE t ENABLE ROW LEVEL SECURITY;
  CREATE POLICY see ON t FOR SELECT USING (true);
  CREATE POLICY add ON t FOR INSERT WITH CHECK (true);
  CREATE POLICY remove ON t FOR DELETE USING (true);
}

teardown
{
  RESET ROLE;
  DROP TABLE t;
  DROP FUNCTION counts;
  DROP OWNED BY regress_racer;
  DROP ROLE regress_racer;
}

session a
step a_begin { BEGIN; }
step a_update { UPDATE t SET n = 1 WHERE id = 2; INSERT INTO t (day, id) VALUES ('2026-05-12', 4); }
step a_update_new { UPDATE t SET n = 1 WHERE id = 4; }
step a_add { SELECT counts(idem.replace_partition('t', '2026-05-12', 'SELECT day, id FROM t UNION SELECT $1, 4', 'day')); }
step a_rename { ALTER TABLE t RENAME day TO x; ALTER TABLE t RENAME other TO day; }
step a_commit { COMMIT; }

session b
step b_role { SET ROLE regress_racer; }
step b_keep_one { SELECT counts(idem.replace_partition('t', '2026-05-12', 'SELECT $1 AS day, 1 AS id', 'day')); }
step b_clear { SELECT counts(idem.replace_partition('t', '2026-05-12', 'SELECT 1 AS id, $1 AS x WHERE false', 'day', 'clear')); }
step b_add { SELECT counts(idem.replace_partitions('t', $$SELECT day, id FROM t UNION SELECT '2026-05-12', 5$$, partition_by => 'day')); }
teardown { RESET ROLE; }

session c
step c_begin { BEGIN; }
step c_update { UPDATE t SET n = 1 WHERE id = 3; }
step c_commit { COMMIT; }
step read { SELECT string_agg(id::text, ' ' ORDER BY id) AS rows FROM t; }

# A source that names its slices and reads the target sees the load that it waited for.
permutation a_begin a_add b_add a_commit read

# The slice's column has another name after the wait.
permutation a_begin a_add b_clear a_rename a_commit read

# Beaten twice under row security, a load still sees the rows that it may not update.
permutation a_begin a_update c_begin c_update b_role b_keep_one a_commit a_begin a_update_new c_commit a_commit read
