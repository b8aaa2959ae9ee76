# Of a late holder and its heir, one wins.  Workers pass over each other's keys.

setup
{
	DO $$ BEGIN PERFORM idem.define_pipeline('p', backoff => '0'); END $$;
	CREATE TABLE late AS SELECT idem.begin_run('p', 'k', '1 microsecond') AS token;
	CREATE FUNCTION finish() RETURNS text LANGUAGE plpgsql AS $$
	BEGIN
		PERFORM idem.finish_run(token) FROM late;
		RETURN 'finished';
	EXCEPTION WHEN SQLSTATE 'ID004' OR serialization_failure THEN
		RETURN SQLSTATE;
	END $$;
}

teardown
{
	DROP FUNCTION finish;
	DROP TABLE late;
	DO $$ BEGIN PERFORM idem.drop_pipeline('p'); END $$;
}

session a
step a_begin	{ BEGIN; }
step a_serializable	{ BEGIN ISOLATION LEVEL SERIALIZABLE; }
step a_finish	{ SELECT finish(); }
step a_next		{ SELECT partition_key, attempt FROM idem.next_runs('p', 5); }
step a_enqueue	{ SELECT idem.enqueue('p', ARRAY['y', 'x', 'k']); }
step a_commit	{ COMMIT; }

session b
setup			{ BEGIN; }
step b_take		{ SELECT idem.begin_run('p', 'k') IS NOT NULL AS leased; }
step b_next		{ SELECT partition_key, attempt FROM idem.next_runs('p'); }
step b_enqueue	{ SELECT idem.enqueue('p', ARRAY['x', 'z']); }
step b_commit	{ COMMIT; }
step b_rollback	{ ROLLBACK; }
step look		{ SELECT attempt, status, error FROM idem.attempts ORDER BY 1; }

permutation b_take a_finish b_commit look
permutation b_take a_finish b_rollback look
permutation a_begin a_finish b_take a_commit b_commit look
permutation a_serializable b_take a_finish b_commit a_commit look
permutation b_next a_enqueue a_next b_commit
permutation b_enqueue a_enqueue b_commit
