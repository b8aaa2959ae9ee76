# A key is run once, whatever the isolation level, and different keys do not wait.

setup
{
	CREATE TABLE t (who text);
	DO $$ BEGIN PERFORM idem.define_pipeline('p', 'day'); END $$;
}

teardown
{
	DROP TABLE t;
	DO $$ BEGIN PERFORM idem.drop_pipeline('p'), idem.drop_pipeline('new'); END $$;
}

session a
setup			{ BEGIN; }
step a_run		{ SELECT idem.run('p', '2020-01-01', $$INSERT INTO t VALUES ('a')$$)->'ran' AS ran; }
step a_make		{ SELECT idem.run('new', 'a', 'SELECT 1')->'ran' AS ran; }
step a_commit	{ COMMIT; }
step a_rollback	{ ROLLBACK; }

session b
setup			{ SET client_min_messages = warning; RESET default_transaction_isolation; }
step b_repeatable	{ SET default_transaction_isolation = 'repeatable read'; }
step b_serializable	{ SET default_transaction_isolation = 'serializable'; }
step b_run		{ SELECT idem.run('p', '20200101', $$INSERT INTO t VALUES ('b')$$)->'ran' AS ran; }
step b_other	{ SELECT idem.define_pipeline('p', 'day'), idem.run('p', '2020-01-02', 'SELECT 1')->'ran' AS ran; }
step b_make		{ SELECT idem.run('new', 'b', 'SELECT 1')->'ran' AS ran; }
step b_backfill	{ CALL idem.backfill('p', '2020-01-01', '2020-01-02', $$INSERT INTO t VALUES ('b')$$); }
step b_invalidate	{ SELECT idem.invalidate('p', '2020-01-01'); }
step b_rezone	{ SELECT idem.define_pipeline('p', 'day', time_zone => 'Asia/Tokyo'); }
step b_drop		{ SELECT idem.drop_pipeline('p'); }

session c
step look		{ SELECT partition_key, status, attempts, ARRAY(TABLE t ORDER BY 1) AS t FROM idem.ledger ORDER BY 1; }

permutation a_run b_other b_run look a_commit look
permutation a_run b_run a_rollback look
permutation b_repeatable a_run b_run a_commit b_run look
permutation b_serializable a_run b_run a_commit b_run look
permutation b_serializable a_run b_run a_rollback look
permutation a_make b_make a_commit look
permutation a_make b_make a_rollback look
permutation b_repeatable a_run b_backfill look a_commit look
permutation a_run b_backfill a_rollback look
permutation a_run b_invalidate a_commit look
permutation a_run b_rezone a_commit
permutation b_repeatable a_run b_drop a_commit look
