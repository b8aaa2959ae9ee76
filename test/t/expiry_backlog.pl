# The worker beside tables that are large, slow, locked or failing.
use strict;
use warnings;

use IdemTest;
use Test::More;

my $node = start_node('main', settings => { 'idem.expiry_interval' => '50ms', autovacuum => 'off' });
my $workers = q{FROM pg_stat_activity WHERE backend_type = 'idem worker'};

query($node, q{CREATE TABLE healthy (at date); SELECT idem.set_ttl('healthy', '0', 'at')});

sub healthy_expires
{
	query($node, q{INSERT INTO healthy VALUES ('2000-01-01')});
	return wait_for($node, 'SELECT count(*) FROM healthy', '0');
}

sub error_of
{
	my ($table) = @_;

	return wait_until("an error on $table",
		sub { query($node, "SELECT last_error FROM idem.expiry WHERE target = '$table'::regclass") });
}

# An error is shown, logged once, and cleared when it is over.
query($node, q{
	CREATE TABLE failing (id int PRIMARY KEY, at date);
	CREATE TABLE child (id int REFERENCES failing);
	CREATE TABLE locked (at date);
	INSERT INTO failing VALUES (1, '2000-01-01');
	INSERT INTO child VALUES (1);
	SELECT idem.set_ttl('failing', '0', 'at'), idem.set_ttl('locked', '0', 'at')});
my $holder = session($node);
$holder->query('BEGIN; LOCK locked');
like(error_of('failing'), qr/foreign key/, 'an error shows in the view');
like(error_of('locked'), qr/lock timeout/, 'so does a lock');
ok(healthy_expires() && healthy_expires(), 'other tables go on');
is(scalar(() = read_file($node->logfile) =~ /could not expire "failing"/g), 1, 'the error is logged once');
$holder->query('DELETE FROM child; COMMIT');
ok(wait_for($node, 'SELECT count(last_error) FROM idem.expiry', '0'), 'errors clear');

# 4,400 blocks and no index: a pass reads an eighth, but every row has its turn.
query($node, q{
	CREATE UNLOGGED TABLE large (id int, at date, filler char(700) DEFAULT '') WITH (fillfactor = 10);
	INSERT INTO large SELECT n, CASE WHEN n = 4400 THEN date '2000-01-01' ELSE '2999-01-01' END FROM generate_series(1, 4400) n;
	SELECT idem.set_ttl('large', '0', 'at')});
my $deleted = q{SELECT total_deleted FROM idem.expiry WHERE target = 'large'::regclass};
wait_for($node, $deleted, '1');
query($node, q{UPDATE large SET at = '2000-01-01' WHERE id % 100 = 1});
ok(wait_for($node, $deleted, '45'), 'scattered rows of a large table all go');
cmp_ok(query($node, q{SELECT last_deleted FROM idem.expiry WHERE target = 'large'::regclass}),
	'<', 22, 'over several passes');
query($node, q{DROP TABLE large});

# Clients renew rows that are about to go, and note each renewal that took.
query($node, q{
	CREATE TABLE leases (id int PRIMARY KEY, at timestamptz);
	CREATE INDEX ON leases (at);
	CREATE TABLE renewed (id int);
	INSERT INTO leases SELECT n, clock_timestamp() + n % 1000 * interval '1 ms' FROM generate_series(1, 20000) n;
	SELECT idem.set_ttl('leases', '0', 'at')});
my %scripts = (
	expiry_renew => q{
		WITH took AS (UPDATE leases SET at = 'infinity' WHERE id = (SELECT max(id) FROM leases WHERE at < now()) RETURNING id)
		INSERT INTO renewed TABLE took},
	expiry_call => q{CALL idem.expire('leases')});
$node->pgbench('-n -c4 -T2', 0, [qr/processed/], [qr/^$/], 'renewals race with expiry', \%scripts);
is( query($node, q{
		CALL idem.expire('leases');
		SELECT count(*) > 0, count(*) FILTER (WHERE id NOT IN (SELECT id FROM leases)) FROM renewed;
		SELECT total_deleted + (SELECT count(*) FROM leases) FROM idem.expiry WHERE target = 'leases'::regclass}),
	"t|0\n20000",
	'no renewed row is lost, and each deleted one is counted once');

# A backlog under a rate limit takes several visits, and holds no database.
query($node, 'CREATE DATABASE busy; ALTER DATABASE busy SET idem.expiry_rate_limit = 200');
query($node, q{
	CREATE EXTENSION idem;
	CREATE TABLE events AS SELECT date '2000-01-01' + n % 50 AS at FROM generate_series(1, 20000) n;
	CREATE INDEX ON events (at);
	SELECT idem.set_ttl('events', '0', 'at')}, 'busy');
wait_for($node, q{SELECT last_deleted BETWEEN 300 AND 19000 FROM idem.expiry}, 't', 'busy');
ok(healthy_expires(), 'a backlog in one database does not starve another');
is(sqlstate($node, 'CREATE DATABASE copy TEMPLATE busy'), '00000', 'a busy database can be copied');
query($node, 'ALTER DATABASE copy SET idem.expiry_rate_limit = 0');
is(sqlstate($node, 'DROP DATABASE busy'), '00000', 'and dropped');
ok(wait_for($node, 'SELECT count(*) FROM events', '0', 'copy'), 'the copy is served without being used');

done_testing();
