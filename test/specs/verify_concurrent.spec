# What others commit while verify works is neither blamed on the script nor undone.

setup
{
	CREATE TABLE t (id int PRIMARY KEY, n int);
	INSERT INTO t VALUES (1, 0), (2, 0), (3, 0);
	CREATE SEQUENCE runs;
	CREATE FUNCTION pause_second_run() RETURNS void LANGUAGE sql
		AS $$ SELECT pg_advisory_xact_lock(1) WHERE nextval('runs') = 2 $$;
}

teardown
{
	DROP FUNCTION pause_second_run;
	DROP SEQUENCE runs;
	DROP TABLE t;
}

session verifier
step v_begin { BEGIN; }
step v_repeatable { BEGIN ISOLATION LEVEL REPEATABLE READ; }
step v_set { SELECT idem.verify('UPDATE t SET n = 1 WHERE id = 1; SELECT pause_second_run()')->'tables' AS tables; }
step v_add { SELECT idem.verify('UPDATE t SET n = n + 1 WHERE id = 1; SELECT pause_second_run()')->'tables' AS tables; }
step v_commit { COMMIT; }

session other
setup { DO $$ BEGIN PERFORM pg_advisory_lock(1); END $$; }
step o_write { INSERT INTO t VALUES (4, 4); UPDATE t SET n = 2 WHERE id = 2; DELETE FROM t WHERE id = 3; }
step o_resume { DO $$ BEGIN PERFORM pg_advisory_unlock(1); END $$; }
step o_truncate { TRUNCATE t; }
step o_read { SELECT * FROM t ORDER BY id; }

permutation v_set o_write o_read o_resume o_read
permutation v_add o_write o_resume
permutation v_repeatable v_set o_write o_resume v_commit

# Its locks end with the call, not with the caller's transaction.
permutation o_resume v_begin v_set o_truncate v_commit
