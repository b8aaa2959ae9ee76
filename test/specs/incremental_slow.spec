# A row that commits after later ones were loaded is found by a later load, and
# no load waits for the source's writers.

setup
{
	CREATE TABLE raw (id serial PRIMARY KEY, who text, at timestamptz DEFAULT now());
	CREATE TABLE by_time (LIKE raw INCLUDING INDEXES);
	CREATE TABLE by_id (LIKE raw INCLUDING INDEXES);
	INSERT INTO raw (who) VALUES ('first');
	CREATE FUNCTION load(OUT by_time jsonb, OUT by_id jsonb) LANGUAGE sql AS $$
		SELECT idem.load_incremental('by_time', 'raw', 'at') -> 'inserted', idem.load_incremental('by_id', 'raw', 'id') -> 'inserted' $$;
	CREATE ROLE regress_loader;
	GRANT USAGE ON SCHEMA idem TO regress_loader;
	GRANT ALL ON raw, by_time, by_id, raw_id_seq TO regress_loader;
}

teardown
{
	DROP TABLE raw, by_time, by_id;
	DROP FUNCTION load;
	DROP OWNED BY regress_loader;
	DROP ROLE regress_loader;
}

session slow
step untracked	{ SET track_activities = off; }
step begin		{ BEGIN; }
step draw		{ DO $$ BEGIN PERFORM nextval('raw_id_seq'); END $$; }
step write		{ INSERT INTO raw (who) VALUES ('slow'); }
step write_drawn { INSERT INTO raw VALUES (currval('raw_id_seq'), 'slow'); }
step write_sub	{ SAVEPOINT a; INSERT INTO raw (who) VALUES ('slow'); RELEASE a; SAVEPOINT b; }
step fail_sub	{ SELECT 1 / 0; }
step recover	{ ROLLBACK TO b; }
step commit		{ COMMIT; }
teardown		{ RESET track_activities; }

session fast
step fast		{ INSERT INTO raw (who) VALUES ('fast'); }

# It may not see the others in pg_stat_activity.
session loader
setup			{ SET ROLE regress_loader; }
step load		{ SELECT * FROM load(); }
step l_rc		{ BEGIN; }
step l_rr		{ BEGIN ISOLATION LEVEL REPEATABLE READ; DO $$ BEGIN PERFORM FROM raw; END $$; }
step l_ser		{ BEGIN ISOLATION LEVEL SERIALIZABLE; DO $$ BEGIN PERFORM FROM raw; END $$; }
step l_peek		{ DO $$ BEGIN PERFORM FROM pg_stat_activity; END $$; }
step l_write	{ INSERT INTO raw (who) VALUES ('loader'); }
step l_commit	{ COMMIT; }
teardown		{ RESET ROLE; }

# Written; begun but not written; in a savepoint; with no reported activity.
permutation load begin write fast load fast load load commit load
permutation load begin draw fast load load write_drawn commit load
permutation load begin write_sub fail_sub fast load load recover commit load
permutation load untracked begin draw fast load load write_drawn commit load

# Open during the very first load.
permutation begin write fast load load commit load

# It commits after the loader's snapshot, but before the load.
permutation load begin draw fast load l_rr write_drawn commit load load l_commit load
permutation load begin write fast l_ser commit load load l_commit load

# It begins after the loader has looked at pg_stat_activity.
permutation load l_rc l_peek begin write fast load l_commit load commit load

# The slow transaction is the loader's own.
permutation load l_rc fast load load l_write l_commit load
