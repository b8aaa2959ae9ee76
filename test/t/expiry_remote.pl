# Rows that live elsewhere: foreign tables, and a logical subscriber's copies.
use strict;
use warnings;

use IdemTest;
use Test::More;

my $node = start_node('main', allows_streaming => 'logical', settings => { 'idem.expiry_interval' => '100ms' });
my $other = start_node('other', settings => { 'idem.expiry_enabled' => 'off' });
my ($host, $port) = ($other->host, $other->port);
my $rows = q{SELECT n, CASE WHEN n % 3 = 0 THEN date '2999-01-01' WHEN n % 7 > 0 THEN date '2000-01-01' + n % 2 END
	FROM generate_series(1, 600) n};
my $kept = query($node, "SELECT count(*), sum(id) FROM ($rows) r (id, at) WHERE (at < now()) IS NOT TRUE");

# The remote table is partitioned, so one ctid names a row in each half.
query($other, q{
	CREATE TABLE far (id int, at date) PARTITION BY HASH (id);
	CREATE TABLE far_0 PARTITION OF far FOR VALUES WITH (MODULUS 2, REMAINDER 0);
	CREATE TABLE far_1 PARTITION OF far FOR VALUES WITH (MODULUS 2, REMAINDER 1)});
query($node, qq{
	CREATE EXTENSION postgres_fdw;
	CREATE SERVER other FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '$host', port '$port', dbname 'postgres');
	CREATE USER MAPPING FOR CURRENT_USER SERVER other;
	CREATE TABLE events (id int, at date) PARTITION BY RANGE (id);
	CREATE TABLE near PARTITION OF events FOR VALUES FROM (1) TO (200);
	CREATE FOREIGN TABLE far PARTITION OF events FOR VALUES FROM (200) TO (MAXVALUE) SERVER other;
	ALTER DATABASE postgres SET idem.expiry_batch_size = 25;
	INSERT INTO events $rows;
	SELECT idem.set_ttl('events', '1 day', 'at')});
my $content = 'SELECT count(*), sum(id) FROM events';
ok(wait_for($node, $content, $kept), 'the worker expires a foreign partition as it does a local one');
ok(wait_for($node, 'SELECT total_deleted + (SELECT count(*) FROM events) FROM idem.expiry', '600'), 'and counts its rows');

query($node, "SELECT idem.drop_ttl('events'); DELETE FROM events; INSERT INTO events $rows");
query($node, q{SELECT idem.set_ttl('far', '1 day', 'at'); CALL idem.expire('far')});
is( query($node, q{SELECT tableoid::regclass, count(*) FILTER (WHERE at < now()) > 0 FROM events GROUP BY 1 ORDER BY 1}),
	"near|t\nfar|f",
	'a foreign table can have a ttl of its own');

# A parent with a statement trigger is named in the DELETE, and the result is the same.
query($node, qq{
	SELECT idem.drop_ttl('far');
	DELETE FROM events;
	INSERT INTO events $rows;
	CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN old; END';
	CREATE TRIGGER pass AFTER DELETE ON events EXECUTE FUNCTION pass();
	SELECT idem.set_ttl('events', '1 day', 'at');
	CALL idem.expire('events')});
is(query($node, $content), $kept, 'also through the parent');

# A row trigger would make postgres_fdw delete by ctid alone, and take live rows from the other half.
query($node, q{
	CREATE TRIGGER pass BEFORE DELETE ON far FOR EACH ROW EXECUTE FUNCTION pass();
	INSERT INTO far VALUES (601, '2000-01-01')});
is(sqlstate($node, q{CALL idem.expire('events')}), '0A000', 'a DELETE that cannot be sent whole is refused');
is(query($node, "$content WHERE id <= 600"), $kept, 'and deletes nothing');

query($other, 'ALTER TABLE far RENAME TO moved');
ok(wait_for($node, q{SELECT last_error LIKE '%far" does not exist' FROM idem.expiry}), 'a remote error shows in the view');
query($node, 'DROP TABLE events');

# Stand-ins for the two catalogs by which a Citus table and its coordinator are known.
query($other, qq{
	SET allow_system_table_mods = on;
	CREATE TABLE sharded (id int PRIMARY KEY, at date);
	CREATE TABLE pg_catalog.pg_dist_partition AS SELECT 'sharded'::regclass AS logicalrelid;
	CREATE TABLE pg_catalog.pg_dist_local_group AS SELECT 1 AS groupid;
	INSERT INTO sharded $rows;
	SELECT idem.set_ttl('sharded', '1 day', 'at')});
is(sqlstate($other, 'CALL idem.expire()'), '0A000', 'only the coordinator expires a distributed table');
is(query($other, 'UPDATE pg_dist_local_group SET groupid = 0; CALL idem.expire(); SELECT count(*), sum(id) FROM sharded'),
	$kept, 'there it does');

# A publication of all tables takes in idem's own.
my $tables = 'CREATE TABLE direct (id int PRIMARY KEY, at date); CREATE TABLE triggered (LIKE direct INCLUDING ALL)';
query($_, $tables) for $node, $other;
query($node, q{
	CREATE TRIGGER pass BEFORE DELETE ON triggered FOR EACH ROW EXECUTE FUNCTION pass();
	CREATE PUBLICATION everything FOR ALL TABLES});
my $connection = $node->connstr('postgres') =~ s/'/''/gr;
query($other, "CREATE SUBSCRIPTION everything CONNECTION '$connection' PUBLICATION everything WITH (copy_data = false, binary = true)");
query($node, "INSERT INTO $_ $rows; SELECT idem.set_ttl('$_', '1 day', 'at')") for qw(direct triggered);
ok(wait_for($other, "SELECT count(*), sum(id) FROM $_", $kept), "a subscriber sees the deletes: $_") for qw(direct triggered);
is(query($other, q{SELECT time_column FROM idem.expiry WHERE target = 'direct'::regclass}), 'at', 'and gets the policy by name');

done_testing();
