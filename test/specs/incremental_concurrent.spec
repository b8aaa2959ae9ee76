# Incremental loads of one target queue up, and each gives the right result or 40001.

setup
{
	CREATE TABLE raw (id int PRIMARY KEY);
	CREATE TABLE clean (LIKE raw INCLUDING INDEXES);
	CREATE TABLE other (LIKE raw INCLUDING INDEXES);
	INSERT INTO raw VALUES (1), (2);
	CREATE FUNCTION load(target regclass) RETURNS text LANGUAGE plpgsql AS $$
	BEGIN
		RETURN idem.load_incremental(target, 'raw', 'id') ->> 'inserted';
	EXCEPTION WHEN serialization_failure THEN
		RETURN SQLSTATE;
	END $$;
}

teardown
{
	DROP TABLE raw, clean, other;
	DROP FUNCTION load;
}

session a
step a_fill		{ INSERT INTO clean TABLE raw; }
step a_load		{ BEGIN; SELECT load('clean'); }
step a_add		{ INSERT INTO raw VALUES (3); }
step a_commit	{ COMMIT; }
step a_rollback	{ ROLLBACK; }

session b
step b_rr		{ SET default_transaction_isolation = 'repeatable read'; }
step b_ser		{ SET default_transaction_isolation = 'serializable'; }
step b_load		{ SELECT load('clean'); }
step b_other	{ SELECT load('other'); }
teardown		{ RESET default_transaction_isolation; }

permutation a_load b_other b_load a_add a_commit
permutation a_load b_load a_rollback
permutation b_rr a_load b_load a_add a_commit b_load
permutation b_ser a_load b_load a_add a_commit b_load
permutation b_ser a_load b_load a_rollback

# Only the notes collide.
permutation a_fill b_rr a_load b_load a_commit b_load
