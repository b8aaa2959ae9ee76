# Policies through pg_dump, pg_restore and pg_upgrade.
use strict;
use warnings;

use Cwd qw(getcwd);
use IdemTest;
use Test::More;

my $node = start_node('main', settings => { 'idem.expiry_interval' => '50ms' });
my $directory = $node->basedir;
my $policies = q{SELECT target, ttl, time_column, total_deleted FROM idem.expiry ORDER BY target::text};
my $all = qq{"Odd ""name""; é"|2 days|Seen.At|0\nevents|1 day|seen|1\nkeys|00:00:00|expires_at|0};

# After a restore, "seen" has the number that "born" has now.
query($node, q{ALTER DATABASE postgres SET idem.expiry_enabled = off});
query($node, q{
	CREATE TABLE events (gone int, id int PRIMARY KEY, seen date, born date);
	CREATE TABLE "Odd ""name""; é" ("Seen.At" timestamp);
	SELECT idem.set_ttl('events', '1 day', 'seen'), idem.set_ttl('"Odd ""name""; é"', '2 days', '"Seen.At"');
	SELECT idem.create_key_table('keys');
	ALTER TABLE events DROP gone;
	INSERT INTO events VALUES (1, '2000-01-01', '2000-01-01'), (2, '2999-01-01', '2000-01-01');
	CALL idem.expire();
	CREATE ROLE reader LOGIN IN ROLE pg_read_all_data});

# Dumps "postgres" with the given options, and restores it in parallel into an existing database.
sub copy_to
{
	my ($database, @options) = @_;
	my $dump = "$directory/$database.dump";

	$node->command_ok([ 'pg_dump', '-Fc', '-f', $dump, @options, 'postgres' ], "$database: dump");
	$node->command_ok([ 'pg_restore', '--exit-on-error', '-j3', '-d', $database, $dump ], "$database: restore");
	return;
}

query($node, "CREATE DATABASE $_") for qw(whole partial migrated held);

copy_to('whole', '-U', 'reader');
is(query($node, $policies, 'whole'), $all, 'policies survive');
query($node, q{INSERT INTO events VALUES (3, '2000-01-01', '2999-01-01')}, 'whole');
ok(wait_for($node, 'SELECT array_agg(id) FROM events', '{2}', 'whole'), 'on the right column');
is(sqlstate($node, q{SELECT idem.drop_ttl('keys')}, 'whole'), '22023', 'a key table stays one');

copy_to('partial', '-T', 'events', '-T', 'keys');
query($node, q{CREATE TABLE events AS SELECT date '2000-01-01' AS seen; CALL idem.expire()}, 'partial');
is(query($node, 'SELECT count(*) FROM idem.expiry; SELECT count(*) FROM events', 'partial'),
	"1\n1", 'the policy of a missing table does not pass to a new one');
ok(wait_for($node, 'SELECT count(*) FROM idem._policy', '1', 'partial'), 'and is cleared away');

# Data only, into a schema whose migrations have set policies of their own.
query($node, q{
	CREATE EXTENSION idem;
	CREATE TABLE events (id int PRIMARY KEY, seen date, born date);
	CREATE TABLE "Odd ""name""; é" ("Seen.At" timestamp);
	SELECT idem.create_key_table('keys'), idem.set_ttl('events', '100 years', 'seen')}, 'migrated');
copy_to('migrated', '--data-only');
query($node, q{INSERT INTO events VALUES (3, '2000-01-01'); CALL idem.expire()}, 'migrated');
is(query($node, q{SELECT ttl FROM idem.expiry WHERE target = 'events'::regclass; SELECT count(*) FROM events}, 'migrated'),
	"100 years\n2", 'of two policies the later one holds');
is(query($node, q{SELECT FROM idem.drop_ttl('events'); SELECT count(*) FROM idem.expiry}, 'migrated'),
	'2', 'drop_ttl removes both');

# An expired row must wait for its foreign key, which comes at the end of the dump.
query($node, q{
	CREATE TABLE child (id int REFERENCES events ON DELETE CASCADE);
	INSERT INTO events VALUES (4, '2000-01-01');
	INSERT INTO child VALUES (4)});
$node->command_ok([ 'pg_dump', '--section=pre-data', '--section=data', '-f', "$directory/data.sql", 'postgres' ], 'dump data');
$node->command_ok([ 'pg_dump', '--section=post-data', '-f', "$directory/rest.sql", 'postgres' ], 'dump the rest');
my $restore = session($node, 'held');
$restore->query("\\i '$directory/data.sql'\nSELECT");
for (1 .. 3)
{
	query($node, q{INSERT INTO events VALUES (3, '2000-01-01')}, 'whole');
	wait_for($node, 'SELECT count(*) FROM events', '1', 'whole');
}
is(query($node, 'SELECT count(*) FROM events; SELECT bool_or(worker_running) FROM idem.expiry', 'held'),
	"2\nf", 'the worker waits while a restore is connected');
$restore->query("\\i '$directory/rest.sql'\nSELECT");
$restore->quit;
ok(wait_for($node, 'SELECT count(*) FROM child', '0', 'held'), 'and afterwards the foreign key cascades');

# pg_upgrade writes into the current directory.
query($node, "DROP DATABASE $_") for qw(whole partial migrated held);
my $bindir = query($node, q{SELECT setting FROM pg_config WHERE name = 'BINDIR'});
my $upgraded = start_node('upgraded', create_extension => 0, settings => { shared_preload_libraries => 'idem' });
$_->stop for $node, $upgraded;
my $home = getcwd();
chdir $directory or BAIL_OUT("could not enter $directory: $!");
$upgraded->command_ok(
	[   'pg_upgrade', '-b', $bindir, '-B', $bindir, '-d', $node->data_dir, '-D', $upgraded->data_dir,
		'-s', $node->host, '-p', $node->port, '-P', $upgraded->port, '--link'
	],
	'pg_upgrade');
chdir $home or BAIL_OUT("could not enter $home: $!");
$upgraded->start;
is(query($upgraded, $policies), $all, 'policies survive pg_upgrade');
is(query($upgraded, 'CALL idem.expire(); SELECT id FROM events'), '2', 'and work');

done_testing();
