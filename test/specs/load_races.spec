# Upserts and replaces against other writers of the same rows, written directly and through the executor.

setup
{
  CREATE TABLE t (id int PRIMARY KEY, who text, v int);
  INSERT INTO t VALUES (1, 'old', 1), (2, 'old', 1);
  CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
  CREATE FUNCTION counts(result jsonb) RETURNS text LANGUAGE sql
    RETURN format('+%s ~%s -%s =%s', result->'inserted', result->'updated', result->'deleted', result->'unchanged');
  CREATE FUNCTION source(rows text) RETURNS text LANGUAGE sql RETURN format('SELECT * FROM (VALUES %s) v (id, who, v)', rows);
}

teardown
{
  DROP TABLE t;
  DROP FUNCTION pass, counts, source;
}

session a
step trigger { CREATE TRIGGER pass BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION pass(); }
step a_begin { BEGIN; }
step a_insert { SELECT counts(idem.upsert('t', source($$(3, 'a', 5)$$))); }
step a_rerun { SELECT counts(idem.upsert('t', 't')); }
step a_update { UPDATE t SET who = 'a', v = 5 WHERE id = 1; }
step a_delete { DELETE FROM t WHERE id = 1; }
step a_commit { COMMIT; }
step a_rollback { ROLLBACK; }

session b
step b_repeatable { BEGIN ISOLATION LEVEL REPEATABLE READ; }
step b_serializable { BEGIN ISOLATION LEVEL SERIALIZABLE; }
step b_upsert { SELECT counts(idem.upsert('t', source($$(1, 'b', 2), (3, 'b', 2)$$))); }
step b_newest { SELECT counts(idem.upsert('t', source($$(1, 'b', 2), (3, 'b', 2)$$), version_by => 'v')); }
step b_ignore { SELECT counts(idem.upsert('t', source($$(1, 'b', 2), (3, 'b', 2)$$), on_conflict => 'ignore')); }
step b_replace { SELECT counts(idem.replace_where('t', 'true', source($$(2, 'b', 2), (3, 'b', 2)$$))); }
step b_commit { COMMIT; }

session c
step c_begin { BEGIN; }
step c_update { UPDATE t SET who = 'c' WHERE id = 1; }
step c_commit { COMMIT; }

session d
step d_begin { BEGIN; }
step d_update { UPDATE t SET who = 'd' WHERE id = 2; }
step d_commit { COMMIT; }
step read { SELECT string_agg(id || who, ' ' ORDER BY id) AS rows FROM t; }

# A new key from both sides
permutation a_begin a_insert b_upsert a_commit read
permutation trigger a_begin a_insert b_upsert a_commit read
permutation a_begin a_insert b_upsert a_rollback read
permutation a_begin a_insert b_newest a_commit read
permutation a_begin a_insert b_ignore a_commit read
permutation a_begin a_insert b_repeatable b_upsert a_commit b_commit read
permutation a_begin a_insert b_serializable b_ignore a_commit b_commit read

# A row that changes between the comparison and the write
permutation a_begin a_update b_newest a_commit read
permutation trigger a_begin a_update b_newest a_commit read
permutation a_begin a_delete b_upsert a_commit read
permutation a_begin a_update b_repeatable b_upsert a_commit b_commit read
permutation a_begin a_update b_replace a_commit read
permutation trigger a_begin a_update b_replace a_commit read

# Beaten twice, the load locks its rows.
permutation c_begin c_update d_begin d_update a_begin a_insert b_replace c_commit d_commit a_commit read

# A rerun locks no row.
permutation a_begin a_rerun b_upsert a_commit read
