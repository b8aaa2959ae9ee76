# Readers, writers and other loads during a swap.  A source that calls gate()
# holds its swap in the middle of the build until "open".

setup
{
	CREATE TABLE swapped (day int, id int, PRIMARY KEY (day, id)) PARTITION BY LIST (day);
	CREATE TABLE swapped_1 PARTITION OF swapped FOR VALUES IN (1);
	CREATE TABLE swapped_2 PARTITION OF swapped FOR VALUES IN (2);
	INSERT INTO swapped VALUES (1, 1), (2, 1);
	CREATE FUNCTION gate() RETURNS int LANGUAGE sql AS 'SELECT pg_advisory_xact_lock_shared(1); SELECT 0';
	CREATE FUNCTION swap(day text, source text) RETURNS text LANGUAGE sql AS
		$$ SELECT format('%s for %s', r->'inserted', r->'deleted') FROM idem.swap_partition('swapped', day, source) r $$;
}
teardown
{
	DROP TABLE swapped;
	DROP FUNCTION gate, swap;
}

session gate
step close { SELECT pg_advisory_lock(1) IS NULL AS closed; }
step open { SELECT pg_advisory_unlock(1) AS opened; }

session s
step s_begin { BEGIN; }
step s_impatient { SET lock_timeout = '250ms'; }
step s_hurried { SET statement_timeout = '250ms'; }
step s_swap { SELECT swap('1', 'SELECT day, id + 10 AS id FROM swapped_1'); }
step s_slow { SELECT swap('1', 'SELECT day, id + 10 + gate() AS id FROM swapped_1'); }
step s_commit { COMMIT; }
step s_rollback { ROLLBACK; }
teardown { RESET ALL; }

session o
setup { SET deadlock_timeout = '1min'; }
step o_begin { BEGIN; }
step o_snapshot { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1 AS began; }
step o_read { SELECT id FROM swapped WHERE day = 1 ORDER BY id; }
step o_by_index { SET LOCAL enable_seqscan = off; SELECT id FROM swapped WHERE day = 1 AND id > 0; }
step o_insert { INSERT INTO swapped VALUES (1, 2); }
step o_other_day { INSERT INTO swapped VALUES (2, 2); SELECT swap('2', 'swapped_2'); }
step o_swap { SELECT swap('1', 'SELECT day, id + 100 AS id FROM swapped_1'); }
step o_replace { SELECT idem.replace_partition('swapped', '1', 'SELECT day, id + 100 AS id FROM swapped_1') -> 'deleted' AS deleted; }
step o_commit { COMMIT; }

# Readers go on during the build, wait from the exchange to the commit, and other partitions are free throughout.
permutation close s_begin s_slow o_read o_other_day open o_read s_commit
permutation s_begin s_swap o_other_day o_read s_rollback

# An older snapshot sees the new rows, never none.
permutation o_snapshot s_swap o_read o_by_index o_commit

# No write is lost: the swap reads what it waited for, and a later writer waits for the swap.
permutation o_begin o_insert s_swap o_commit o_read
permutation close s_slow o_insert(s_slow) open o_read

# Loads of the slice queue, in either order.
permutation close s_slow o_swap(s_slow) open o_read
permutation close s_slow o_replace(s_slow) open o_read
permutation o_begin o_replace s_swap o_commit o_read

# The swap outwaits a reader, within the caller's timeouts.
permutation o_begin o_read s_swap o_read o_commit o_read
permutation o_begin o_read s_impatient s_swap(*) s_hurried o_commit o_read
permutation o_begin o_read s_hurried s_swap(*) s_impatient o_commit o_read

# A reader that goes on to write is a deadlock, which the swap must not wait out for ever.
permutation o_begin o_read close s_slow o_insert(s_slow) open o_commit o_read
