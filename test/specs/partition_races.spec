# Loads that need a partition that is not there yet.

setup
{
	CREATE TABLE growing (day date) PARTITION BY RANGE (day);
	CREATE TABLE growing_april PARTITION OF growing FOR VALUES FROM ('2026-04-01') TO ('2026-05-01');
	CREATE FUNCTION put(key text) RETURNS jsonb LANGUAGE sql AS
		$$ SELECT idem.replace_partition('growing', key, 'SELECT $1 AS day') -> 'inserted' $$;
}
teardown
{
	DROP TABLE growing;
	DROP FUNCTION put;
}

session a
step a_begin { BEGIN; }
step a_may { SELECT put('2026-05-12'); }
step a_swap_april { SELECT idem.swap_partition('growing', '2026-04', 'SELECT $1 AS day') -> 'inserted' AS swapped; }
step a_read { SELECT count(*) FROM growing; }
step a_commit { COMMIT; }
step a_rollback { ROLLBACK; }

session b
step b_begin { BEGIN; }
step b_repeatable { BEGIN ISOLATION LEVEL REPEATABLE READ; }
step b_serializable { BEGIN ISOLATION LEVEL SERIALIZABLE; }
step b_may { SELECT put('2026-05-13'); }
step b_april { SELECT put('2026-04-13'); }
step b_commit { COMMIT; }

session c
step c_june { SELECT put('2026-06-01'); }
step c_show { SELECT tableoid::regclass, extract(day FROM day) AS day FROM growing ORDER BY growing.day; }

# Two that need the same one queue, and both succeed.  The second then holds up nobody.
permutation a_begin a_may b_begin b_may a_commit c_june b_commit c_show
permutation a_begin a_may b_repeatable b_may a_commit b_commit c_show
permutation a_begin a_may b_serializable b_may a_commit b_commit c_show
permutation a_begin a_may b_may a_rollback c_show

# Neither readers nor loads that have their partition wait, and a reader is in nobody's way.
permutation a_begin a_may b_april c_show a_commit
permutation a_begin a_read b_may a_read a_commit

# A swap of the neighbour is in nobody's way either.
permutation a_begin a_swap_april b_begin b_may a_may b_commit a_commit c_show
