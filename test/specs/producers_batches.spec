# Two connections send batches of one epoch.  No batch is accepted twice.

setup
{
	CREATE TABLE opened AS SELECT idem.open_producer('feed') AS epoch;
	CREATE FUNCTION send(stream text, seq bigint) RETURNS boolean LANGUAGE sql
		RETURN idem.accept('feed', (SELECT epoch FROM opened), stream, seq);
	DO $$ BEGIN PERFORM send('s', 1), send('t', 1); END $$;
	ANALYZE idem._producers, idem._producer_streams;
}

teardown
{
	DROP FUNCTION send;
	DROP TABLE opened;
	DO $$ BEGIN PERFORM idem.drop_producer('feed'); END $$;
}

session a
step a_begin { BEGIN; }
step a_serializable { BEGIN ISOLATION LEVEL SERIALIZABLE; }
step a_2 { SELECT send('s', 2); }
step a_first { SELECT send('new', 1); }
step a_commit { COMMIT; }
step a_rollback { ROLLBACK; }

session b
step b_repeatable { BEGIN ISOLATION LEVEL REPEATABLE READ; }
step b_serializable { BEGIN ISOLATION LEVEL SERIALIZABLE; }
step b_2 { SELECT send('s', 2); }
step b_3 { SELECT send('s', 3); }
step b_first { SELECT send('new', 1); }
step b_second { SELECT send('new', 2); }
step b_other { SELECT send('t', 2); }
step b_commit { COMMIT; }

# The same batch waits for the outcome of the first.
permutation a_begin a_2 b_2 a_commit
permutation a_begin a_2 b_2 a_rollback
permutation a_begin a_first b_first a_commit
permutation a_begin a_first b_first a_rollback

# So does the one after it, which leaves a gap only if the first rolls back.
permutation a_begin a_2 b_3 a_commit
permutation a_begin a_2 b_3 a_rollback
permutation a_begin a_first b_second a_commit

# With an older snapshot it must be retried.
permutation a_begin a_2 b_repeatable b_2 a_commit b_commit b_2
permutation a_begin a_2 b_repeatable b_3 a_commit b_commit b_3
permutation a_begin a_first b_repeatable b_first a_commit b_commit b_first
permutation a_serializable a_2 b_serializable b_2 a_commit b_commit b_2
permutation a_serializable a_first b_serializable b_first a_commit b_commit b_first

# Different streams neither wait nor fail.
permutation a_serializable b_serializable a_2 b_other a_commit b_commit
