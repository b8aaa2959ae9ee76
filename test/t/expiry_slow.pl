# The worker leaves in time, whatever a table's triggers do.
use strict;
use warnings;

use IdemTest;
use Test::More;

my $node = start_node('main', settings => { 'idem.expiry_interval' => '50ms' });
my $sleeper = q{FROM pg_stat_activity WHERE backend_type = 'idem worker' AND wait_event = 'PgSleep'};

# A batch of more than 40 rows never ends.
query($node, q{
	CREATE TABLE slow AS SELECT date '2000-01-01' AS at FROM generate_series(1, 60);
	CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS $$
	BEGIN
		PERFORM pg_sleep(600) WHERE (SELECT count(*) FROM gone) > 40;
		RETURN NULL;
	END $$;
	CREATE TRIGGER linger AFTER DELETE ON slow REFERENCING OLD TABLE AS gone EXECUTE FUNCTION linger();
	SELECT idem.set_ttl('slow', '0', 'at')});
ok(wait_for($node, "SELECT query $sleeper", 'expire slow'), 'pg_stat_activity shows what the worker does');
ok(wait_for($node, 'SELECT total_deleted, last_error FROM idem.expiry', '60|'), 'a batch that takes too long is split');

# This trigger ignores the worker's own deadline.
query($node, q{
	CREATE OR REPLACE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS $$
	BEGIN
		LOOP
			BEGIN PERFORM pg_sleep(600); EXCEPTION WHEN query_canceled THEN END;
		END LOOP;
	END $$;
	INSERT INTO slow VALUES ('2000-01-01')});
wait_for($node, "SELECT count(*) $sleeper", '1');
query($node, q{CREATE TABLE healthy AS SELECT date '2000-01-01' AS at; SELECT idem.set_ttl('healthy', '0', 'at')});
ok(wait_for($node, q{SELECT last_error LIKE '%terminated%' FROM idem.expiry WHERE target = 'slow'::regclass}),
	'the launcher ends a worker that will not leave');
ok(wait_for($node, 'SELECT count(*) FROM healthy', '0'), 'and other tables get their turn');

my $worker = wait_until('a worker in the trigger', sub { query($node, "SELECT pid $sleeper") });
query($node, q{SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE backend_type = 'idem launcher'});
ok(wait_for($node, "SELECT count(*) FROM pg_stat_activity WHERE pid = $worker", '0'), 'no worker outlives its launcher');

wait_for($node, "SELECT count(*) $sleeper", '1');
$node->stop('smart');
like(read_file($node->logfile), qr/database system is shut down/, 'a worker in a batch does not hold up shutdown');

done_testing();
