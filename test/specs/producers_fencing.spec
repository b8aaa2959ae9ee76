# Once open_producer or drop_producer has returned, no older epoch commits a batch.

setup
{
	CREATE TABLE opened AS SELECT idem.open_producer('feed') AS epoch;
	CREATE FUNCTION send(stream text, seq bigint, epoch bigint = NULL) RETURNS text LANGUAGE plpgsql AS $$
	BEGIN
		RETURN idem.accept('feed', coalesce(epoch, (SELECT o.epoch FROM opened o)), stream, seq);
	EXCEPTION WHEN SQLSTATE 'ID004' THEN
		RETURN 'fenced';
	END $$;
	CREATE FUNCTION try_open(producer text) RETURNS text LANGUAGE plpgsql AS $$
	BEGIN
		RETURN idem.open_producer(producer) > 0;
	EXCEPTION WHEN insufficient_privilege THEN
		RETURN 'refused';
	END $$;
	DO $$ BEGIN PERFORM send('s', 1); END $$;
	CREATE ROLE regress_stranger;
	GRANT USAGE ON SCHEMA idem TO regress_stranger;
}

teardown
{
	DROP FUNCTION send, try_open;
	DROP TABLE opened;
	DROP OWNED BY regress_stranger;
	DROP ROLE regress_stranger;
	DO $$ BEGIN PERFORM idem.drop_producer('feed'), idem.drop_producer('fresh'); END $$;
}

session old
step old_begin { BEGIN; }
step old_repeatable { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM opened; }
step old_serializable { BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT count(*) FROM opened; }
step old_send { SELECT send('s', 2); }
step old_start { SELECT send('t', 1); }
step old_open { SELECT send('s', 1, idem.open_producer('feed')); }
step old_commit { COMMIT; }

session new
step new_begin { BEGIN; }
step new_repeatable { BEGIN ISOLATION LEVEL REPEATABLE READ; }
step new_open { SELECT idem.open_producer('feed') > epoch AS higher FROM opened; }
step new_resend { SELECT send('s', 2, idem.open_producer('feed')); }
step new_create { SELECT idem.open_producer('fresh') > 0 AS opened; }
step new_drop { SELECT idem.drop_producer('feed'); }
step new_commit { COMMIT; }
step new_rollback { ROLLBACK; }

session third
step third_send { SELECT send('u', 1); }
step third_count { SELECT count(*) FROM idem._producer_streams; }

session stranger
setup { SET ROLE regress_stranger; }
step stranger_open { SELECT try_open('feed'); }
step stranger_create { SELECT try_open('fresh'); }
teardown { RESET ROLE; }

# The new epoch waits for the old one's transaction, and then knows its batch.
permutation old_begin old_send new_resend old_commit old_start
permutation old_begin old_send new_repeatable new_resend old_commit new_commit new_resend

# Further batches of the old epoch queue behind it, so it cannot starve.
permutation old_begin old_send new_open third_send old_commit

# A batch waits for an open in progress.
permutation new_begin new_open old_send new_commit
permutation new_begin new_open old_send new_rollback

# An old snapshot does not keep an epoch alive, nor a dropped position.
permutation old_repeatable new_open old_send old_start old_commit
permutation old_serializable new_open old_send old_commit
permutation old_repeatable new_drop old_send old_commit
permutation old_repeatable new_drop old_open old_commit old_open

# Of two opens the later one stands.
permutation new_begin new_open old_open new_commit

# Dropping waits too, and takes streams that its snapshot cannot see.
permutation old_begin old_start new_repeatable new_drop old_commit new_commit third_count

# Of two roles that make one producer, the first has it.
permutation new_begin new_create stranger_create new_commit

# Another role is refused without joining the queue.
permutation old_begin old_send stranger_open old_commit
