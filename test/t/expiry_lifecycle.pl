# The launcher and the worker when idem is not preloaded.
use strict;
use warnings;

use IdemTest;
use IPC::Run;
use Test::More;
use Time::HiRes qw(sleep);

my $node = start_node('main',
	settings => { 'idem.expiry_interval' => '100ms', autovacuum => 'off', restart_after_crash => 'on' });
my $launchers = q{FROM pg_stat_activity WHERE backend_type = 'idem launcher'};
my $events = q{CREATE TABLE events AS SELECT date '2000-01-01' AS at; SELECT idem.set_ttl('events', '1 day', 'at')};

sub expires
{
	my ($database) = @_;

	query($node, q{INSERT INTO events VALUES ('2000-01-01')}, $database);
	return wait_for($node, 'SELECT count(*) FROM events', '0', $database);
}

# Returns once the worker has made two whole rounds since the call.
sub let_rounds_pass
{
	expires() for 1 .. 3;
	return;
}

is(query($node, "SELECT count(*) FROM idem.expiry; SELECT count(*) $launchers"), "0\n0", 'nothing starts before use');
query($node, $events);
ok(expires(), 'the first use starts expiry');
query($node, q{SELECT idem.set_ttl('events', '1 day', 'at')}) for 1 .. 3;
is(query($node, "SELECT count(*), count(datid) $launchers"), '1|0', 'one launcher, in no database');
is(query($node, 'SELECT worker_running FROM idem.expiry'), 't', 'the view says that it runs');

# Idle.  The server writes periodic records of its own, and any reader may prune a page.
query($node, q{SELECT idem.create_key_table('keys'); SELECT idem.once('keys', 'live')});
let_rounds_pass();
sleep 0.5;
my $log_size = -s $node->logfile;
my $segment = query($node, 'SELECT pg_switch_wal(); SELECT pg_walfile_name(pg_current_wal_insert_lsn() + 1)');
$segment =~ s/.*\n//;
my $xid = query($node, 'SELECT pg_snapshot_xmax(pg_current_snapshot())');
sleep 0.6;
is(query($node, 'SELECT pg_snapshot_xmax(pg_current_snapshot())'), $xid, 'idle, it takes no transaction id');
is(-s $node->logfile, $log_size, 'idle, it logs nothing');
query($node, 'CHECKPOINT');
my $records;
IPC::Run::run([ 'pg_waldump', '-p', $node->data_dir . '/pg_wal', $segment ], \undef, \$records, \my $end_of_wal);
like($records, qr/CHECKPOINT_ONLINE/, 'the WAL since then can be read');
unlike($records, qr/rmgr: (?!Standby|XLOG|Heap2 .* desc: PRUNE)/, 'idle, it writes no WAL');

# The ledger's past attempts go too, but not what they achieved.
query($node, q{ALTER DATABASE postgres SET idem.history_ttl = -1});
query($node, q{SELECT idem.finish_run(idem.begin_run('pipeline', 'key', force => true)) FROM generate_series(1, 3)});
let_rounds_pass();
is(query($node, 'SELECT count(*) FROM idem.attempts'), '3', 'attempts can be kept for ever');
query($node, q{ALTER DATABASE postgres SET idem.history_ttl = '1s'});
ok(wait_for($node, 'SELECT count(*) < 3 FROM idem.attempts'), 'or are pruned after idem.history_ttl');
is(query($node, q{SELECT idem.is_done('pipeline', 'key')}), 't', 'and the key stays done');

# A database's own settings cannot mislead the worker, but can turn it off.
query($node, q{
	CREATE DATABASE paused;
	ALTER DATABASE paused SET idem.expiry_enabled = off;
	ALTER DATABASE paused SET default_transaction_isolation = serializable});
query($node, "CREATE EXTENSION idem; $events", 'paused');
let_rounds_pass();
is(query($node, 'SELECT count(*) FROM events; SELECT worker_running FROM idem.expiry', 'paused'),
	"1\nf", 'expiry can be off in one database');
query($node, 'ALTER DATABASE paused RESET idem.expiry_enabled');
ok(expires('paused'), 'and on again');

# In a database without idem, a table that only looks like idem's means nothing.
query($node, q{
	CREATE DATABASE lookalike TEMPLATE paused;
	ALTER DATABASE lookalike SET idem.expiry_enabled = off});
query($node, q{
	CREATE TABLE copy AS SELECT id, time_column::bigint, ttl, key_table, set_at, last_run_at, last_deleted,
		total_deleted, last_error FROM idem._policy;
	DROP EXTENSION idem;
	CREATE TABLE idem._policy AS TABLE copy;
	ALTER TABLE idem._policy ADD PRIMARY KEY (id);
	INSERT INTO events VALUES ('2000-01-01');
	ALTER DATABASE lookalike RESET idem.expiry_enabled}, 'lookalike');

# A new launcher visits every database.
my $pid = query($node, "SELECT pid $launchers");
query($node, "SELECT pg_terminate_backend($pid)");
ok(wait_for($node, "SELECT count(*) = 1 $launchers AND pid <> $pid"), 'the launcher comes back after pg_terminate_backend');
let_rounds_pass();
is(query($node, 'SELECT count(*) FROM events', 'lookalike'), '1', 'a lookalike policy deletes nothing');

$pid = query($node, "SELECT pid $launchers");
kill 'KILL', $pid;
ok(wait_for($node, "SELECT count(*) = 1 $launchers AND pid <> $pid"), 'the launcher comes back after a crash');
ok(expires(), 'and works');

# With rounds an hour apart, only a notice can bring the worker.
query($node, q{ALTER SYSTEM SET idem.expiry_interval = '1h'; SELECT pg_reload_conf(); CREATE DATABASE late});
my $migration = session($node, 'late');
$migration->query("BEGIN; CREATE EXTENSION idem; $events");
sleep 0.2;
$migration->query('COMMIT');
ok(wait_for($node, 'SELECT count(*) FROM events', '0', 'late'), 'a database is visited when its set-up commits');
$migration->quit;

query($node, q{ALTER SYSTEM RESET idem.expiry_interval; SELECT pg_reload_conf()});
ok(expires(), 'a shorter interval takes effect at once');
is(sqlstate($node, 'DROP EXTENSION idem'), '00000', 'the extension can be dropped under the worker');

done_testing();
