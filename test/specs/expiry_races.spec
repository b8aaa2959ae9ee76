# CALL idem.expire beside writers and DDL.  It never deletes a renewed row, and
# waits for no row.  "plain" takes the direct way, "watched" a DELETE of locked
# rows, and "other" the general way.

setup
{
	DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET idem.expiry_enabled = off', current_database()); END $$;
}

setup
{
	CREATE ACCESS METHOD expiry_races TYPE TABLE HANDLER heap_tableam_handler;
	CREATE TABLE events (way text, id int, at date) PARTITION BY LIST (way);
	CREATE TABLE plain PARTITION OF events FOR VALUES IN ('plain');
	CREATE TABLE watched PARTITION OF events FOR VALUES IN ('watched');
	CREATE TABLE other PARTITION OF events FOR VALUES IN ('other') USING expiry_races;
	CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql
		AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN old; END';
	CREATE TRIGGER pause BEFORE DELETE ON watched FOR EACH ROW EXECUTE FUNCTION pause();
	INSERT INTO events SELECT way, id, '2000-01-01' FROM unnest(ARRAY['plain', 'watched', 'other']) way, generate_series(1, 3) id;
	DO $$ BEGIN PERFORM idem.set_ttl('events', '1 day', 'at'); END $$;
}

teardown
{
	DROP TABLE IF EXISTS events, plain, watched, other;
	DROP FUNCTION pause;
	DROP ACCESS METHOD expiry_races;
	DO $$ BEGIN EXECUTE format('ALTER DATABASE %I RESET idem.expiry_enabled', current_database()); END $$;
}

session writer
step begin		{ BEGIN; }
step renew		{ UPDATE events SET at = '2999-01-01' WHERE id = 2; }
step share		{ DO $$ BEGIN PERFORM FROM events WHERE id = 3 FOR KEY SHARE; END $$; }
step hold		{ DO $$ BEGIN PERFORM pg_advisory_xact_lock(1); END $$; }
step drop_ttl	{ DO $$ BEGIN PERFORM idem.drop_ttl('events'); END $$; }
step rewrite	{ ALTER TABLE events ALTER id TYPE bigint; }
step drop		{ DROP TABLE events; }
step commit		{ COMMIT; }
step rollback	{ ROLLBACK; }

session expirer
setup			{ RESET ALL; }
step repeatable	{ SET default_transaction_isolation = 'repeatable read'; }
step serial		{ SET default_transaction_isolation = 'serializable'; }
step singly		{ SET idem.expiry_batch_size = 1; }
step expire		{ CALL idem.expire('events'); }
step rows		{ SELECT way, array_agg(id ORDER BY id) AS ids FROM events GROUP BY way ORDER BY way; }

session third
step expire_too	{ CALL idem.expire('events'); }
step detach		{ ALTER TABLE events DETACH PARTITION other; }
step detached	{ SELECT count(*) FROM other; }
step renew_rest	{ UPDATE events SET at = '2999-01-01' WHERE id = 3; }
step total		{ SELECT total_deleted FROM idem.expiry WHERE target = 'events'::regclass; }
step snapshot	{ BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM events; }
step drop_late	{ DROP TABLE events; COMMIT; }

# Locked rows are skipped, and judged afresh by the next pass.
permutation begin renew share expire rows commit expire rows
permutation begin renew expire rollback expire rows

# A renewal in the middle of a pass holds at every isolation level.
permutation singly begin hold expire renew_rest commit rows
permutation repeatable singly begin hold expire renew_rest commit rows
permutation serial singly begin hold expire renew_rest commit rows

# Two passes at once count each row once.
permutation begin hold expire expire_too(expire) commit rows total

# A pass waits for a change of the policy and obeys it, and does not deadlock with the migration.
permutation begin drop_ttl expire rewrite commit rows
permutation begin rewrite expire drop_ttl rollback rows
permutation begin drop expire commit

# A partition that leaves in the middle of a pass keeps its rows.
permutation begin hold expire detach(expire) commit detached

# A pass that has counted since a transaction's snapshot does not fail its DROP.
permutation snapshot expire drop_late
