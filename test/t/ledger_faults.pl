# Whatever ends a run, the data and the ledger agree afterwards.
use strict;
use warnings;

use IdemTest;
use Test::More;

my $node = start_node('main', settings => { max_prepared_transactions => 1 });

query($node, q{CREATE TABLE t (key text); CREATE TABLE gate ()});
query($node, q{SELECT idem.define_pipeline('p'), idem.define_pipeline('days', 'day')});
my $insert = 'INSERT INTO t VALUES (idem.current_partition())';

# The key's status, the code and text of its last error, and its rows.
sub state_sql
{
	my ($key) = @_;

	return qq{SELECT l.status, a.sqlstate, l.error, (SELECT count(*) FROM t WHERE key = '$key')
		FROM idem.ledger l JOIN idem.attempts a USING (pipeline, partition_key)
		WHERE partition_key = '$key' AND attempt = attempts};
}

# A connection in the middle of a run that has written its row.
sub stuck_run
{
	my ($key, $setup) = @_;
	my $client = session($node);

	$client->query($setup) if $setup;
	$client->start("SELECT idem.run('p', '$key', '$insert; SELECT pg_sleep(600)')");
	wait_for($node, q{SELECT wait_event = 'PgSleep' FROM pg_stat_activity WHERE pid = } . $client->pid);
	is(query($node, state_sql($key)), 'running|||0', "$key: others see it running");
	return $client;
}

my $client = stuck_run('cancel');
query($node, 'SELECT pg_cancel_backend(' . $client->pid . ')');
$client->result;
is($client->sqlstate, '57014', 'a cancel reaches the caller');
is(query($node, state_sql('cancel')), 'error|57014|canceling statement due to user request|0', 'and is on record');

$client->start("SET statement_timeout = 500; SELECT idem.run('p', 'timeout', '$insert; SELECT pg_sleep(600)')");
$client->result;
is(query($node, state_sql('timeout')), 'error|57014|canceling statement due to statement timeout|0', 'a timeout');
$client->quit;

stuck_run('killed', 'SET client_connection_check_interval = 50')->kill_client;
ok(wait_for($node, state_sql('killed'), 'error||ended without commit|0'), 'a killed client');

query($node, "BEGIN; SELECT idem.run('p', 'prepared', '$insert'); PREPARE TRANSACTION 'run'");
$client = stuck_run('crash');
$node->stop('immediate');
$client->kill_client;
$node->start;
is(query($node, state_sql('crash')), 'error||ended without commit|0', 'a crash');
is(query($node, state_sql('prepared')), 'running|||0', 'a prepared run is still running');
is(sqlstate($node, q{SET lock_timeout = 20; SELECT idem.run('p', 'prepared', 'SELECT 1')}), '55P03', 'and holds its key');
query($node, q{COMMIT PREPARED 'run'});
is(query($node, state_sql('prepared')), 'ok|||1', 'until it commits');

query($node, "SELECT idem.run('p', partition_key, '$insert') FROM idem.ledger");
is(query($node, 'SELECT count(*), count(DISTINCT key) FROM t'), '5|5', 'retries do each key once');

# A cancel ends a backfill, and two connections then share what is left.
my $backfill = "CALL idem.backfill('days', '2020-01-01', '2020-04-09', \$\$$insert; %s\$\$)";
$client = session($node);
$client->start(sprintf $backfill, q{SELECT pg_sleep(600) WHERE $1 = '2020-01-03'});
wait_for($node, q{SELECT wait_event = 'PgSleep' FROM pg_stat_activity WHERE pid = } . $client->pid);
query($node, 'SELECT pg_cancel_backend(' . $client->pid . ')');
$client->result;
like($client->messages, qr/days 2020-01-02: ok \(2 of 100 done, \d+:\d\d:\d\d left\)/, 'a backfill reports progress');
is(query($node, q{SELECT ok, error FROM idem.status WHERE pipeline = 'days'}), '2|1', 'and stops when cancelled');

my ($gate, $other) = (session($node), session($node));
$gate->query('BEGIN; LOCK gate');
$_->start(sprintf $backfill, 'TABLE gate') for $client, $other;
$_->wait_until_blocked for $client, $other;
is(query($node, q{SELECT running FROM idem.status WHERE pipeline = 'days'}), '2', 'two backfills take a period each');
$gate->query('COMMIT');
$_->result for $client, $other;
is(query($node, q{SELECT count(*), count(DISTINCT key) FROM t WHERE key LIKE '2020%'}), '100|100', 'and none twice');
$_->quit for $client, $other, $gate;

$node->append_conf('postgresql.conf', 'max_worker_processes = 0');
$node->restart;
$client = session($node);
$client->query("SELECT idem.run('p', 'no slot', '$insert')");
like($client->messages, qr/WARNING.*no background worker slot is free/, 'with no worker slot a run warns');
is(query($node, state_sql('no slot')), 'ok|||1', 'and goes on');
$client->start("SELECT idem.run('p', 'no slot', 'SELECT 1 / 0', force => true)");
$client->result;
is($client->sqlstate, '22012', 'and a failure raises its own error');
$client->quit;

done_testing();
