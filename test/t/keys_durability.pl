# Keys, their ttl and their tokens across crashes, replicas, dumps and upgrades.
use strict;
use warnings;

use IdemTest;
use IPC::Run;
use Test::More;

my $node = start_node('main', allows_streaming => 'logical', settings => { autovacuum => 'off' });
my $serial = 0;

query($node, <<'SQL');
SELECT idem.create_key_table('keys', '7 days'), idem.create_key_table('lasting', NULL);
SELECT idem.once('keys', 'seen');
SELECT idem.complete('keys', 'paid', token, 'receipt', 201) FROM idem.claim('keys', 'paid', '{"amount": 5}');
SQL
my $holder = query($node, q{SELECT token FROM idem.claim('keys', 'held', lease => '1 day')});

sub new_token
{
	my ($server, $database) = @_;

	$serial++;
	return query($server, "SELECT token FROM idem.claim('lasting', 'token $serial')", $database);
}

# The keys answer as before, new ones get the ttl, and tokens go on above all that came before.
sub check_keys
{
	my ($when, $highest, $server, $database) = @_;

	is( query($server, <<"SQL", $database), "f\nreplay|receipt|201\nbusy\n1\nt|t\n7|t", "keys $when");
BEGIN;
SELECT idem.once('keys', 'seen');
SELECT outcome, response, status_code FROM idem.claim('keys', 'paid', '{"amount": 5}');
SELECT outcome FROM idem.claim('keys', 'held');
SELECT count(idem.complete('keys', 'held', $holder));
SELECT idem.once('keys', 'fresh'), idem.once('lasting', 'fresh');
SELECT round(extract(epoch FROM k.expires_at - now()) / 86400), l.expires_at IS NULL
FROM keys k JOIN lasting l USING (key) WHERE key = 'fresh';
ROLLBACK;
SQL
	cmp_ok(new_token($server, $database), '>', $highest, "tokens $when");
	return;
}

# Reading a key is free.  The first reads after a write may still set hint bits and prune.
query($node, 'VACUUM keys');
for my $call (q{once('keys', 'seen')}, q{once_each('keys', '{seen,paid}')}, q{claim('keys', 'paid', '{"amount": 5}')},
	q{claim('keys', 'held')}, q{execute_once('keys', 'seen', 'SELECT')})
{
	my $plan = query($node, "SELECT idem.$call; EXPLAIN (ANALYZE, WAL, FORMAT JSON) SELECT * FROM idem.$call");

	like($plan, qr/"WAL Records": 0,/, "no WAL for $call");
}

my $token = new_token($node);
$node->stop('immediate');
$node->start;
check_keys('after a crash', $token, $node);

# A restore does not bring back the tokens that were handed out after the dump.
my $dump = $node->basedir . '/dump';
query($node, 'CREATE ROLE reader LOGIN IN ROLE pg_read_all_data; CREATE DATABASE restored');
$node->command_ok([ 'pg_dump', '-Fc', '-U', 'reader', '-f', $dump, 'postgres' ], 'pg_dump');
$token = query($node, q{SELECT max(token) FROM generate_series(1, 1000) g, idem.claim('lasting', g::text)});
$node->command_ok([ 'pg_restore', '-j2', '-d', 'restored', $dump ], 'pg_restore');
check_keys('after a restore', $token, $node, 'restored');

# Key tables outlive the extension.
my $rows = q{SELECT string_agg(keys::text, ' ' ORDER BY key) FROM keys};
my $before = query($node, $rows, 'restored');
$token = new_token($node, 'restored');
query($node, 'DROP EXTENSION idem CASCADE', 'restored');
is(query($node, $rows, 'restored'), $before, 'DROP EXTENSION leaves the rows');
query($node, 'CREATE EXTENSION idem', 'restored');
check_keys('after DROP and CREATE EXTENSION', $token, $node, 'restored');

# Nor does one on a machine whose clock is behind, which a sequence far ahead stands for.
query($node, q{SELECT setval('idem._tokens', 4000000000000000); CREATE DATABASE behind}, 'restored');
$node->command_ok([ 'pg_dump', '-Fc', '-f', $dump, 'restored' ], 'pg_dump, ahead of the clock');
$token = query($node, q{SELECT max(token) FROM generate_series(1, 1000) g, idem.claim('lasting', g::text)}, 'restored');
$node->command_ok([ 'pg_restore', '-d', 'behind', $dump ], 'pg_restore, behind the dump');
check_keys('after a restore under a wrong clock', $token, $node, 'behind');
$token = new_token($node, 'behind');
cmp_ok(new_token($node, 'behind') - $token, '<', 10, '... and they leap only once');

# A connection notices a sequence that was set back under it.
my ($earlier, undef, $later) = split /\n/, query($node, <<'SQL');
SELECT token FROM idem.claim('lasting', 'earlier');
SELECT setval('idem._tokens', 5);
SELECT token FROM idem.claim('lasting', 'later');
SQL
cmp_ok($later, '>', $earlier, 'tokens after a restore of data alone');

# Logical decoding sees direct writes as ordinary ones, and nothing of a repeat.
query($node, q{CREATE PUBLICATION keys FOR TABLE keys});
query($node, q{SELECT pg_create_logical_replication_slot('keys', 'pgoutput')});
query($node, <<'SQL');
SELECT idem.once('keys', 'published'), idem.once('keys', 'published');
SELECT idem.complete('keys', 'also', token, 'body') FROM idem.claim('keys', 'also');
SELECT idem.once('keys', 'also');
SQL
is( query(
		$node, q{SELECT string_agg(chr(get_byte(data, 0)), '') FILTER (WHERE chr(get_byte(data, 0)) IN ('I', 'U', 'D'))
		FROM pg_logical_slot_get_binary_changes('keys', NULL, NULL, 'proto_version', '1', 'publication_names', 'keys')}),
	'IIU',
	'a publication carries each write');
query($node, q{SELECT pg_drop_replication_slot('keys'); DROP PUBLICATION keys});

# A standby refuses keys until it is promoted.
$node->backup('base');
my $standby = new_node('standby');
$standby->init_from_backup($node, 'base', has_streaming => 1);
$standby->start;
$token = new_token($node);
wait_for($standby, "SELECT count(*) = 1 FROM lasting WHERE token = $token");
is(sqlstate($standby, q{SELECT idem.once('keys', 'seen')}),          '25006', 'a standby refuses even a repeat');
is(sqlstate($standby, 'SELECT idem.fingerprint(1), idem.backoff(1)'), '00000', '... but computes');

# It is cut off first, and so never hears of the latest tokens.
query($standby, q{ALTER SYSTEM SET primary_conninfo = ''; SELECT pg_reload_conf()});
wait_for($standby, 'SELECT count(*) = 0 FROM pg_stat_wal_receiver');
$token = query($node, q{SELECT max(token) FROM generate_series(1, 100) g, idem.claim('lasting', 'lost ' || g)});
$standby->promote;
check_keys('after promotion', $token, $standby);
$standby->stop('immediate');

my $upgraded = new_node('upgraded');
$upgraded->init(extra => [ '--encoding=UTF8', '--locale=C' ]);
query($node, 'DROP DATABASE restored WITH (FORCE); DROP DATABASE behind WITH (FORCE)');
$token = new_token($node);
my $bindir = query($node, q{SELECT setting FROM pg_config WHERE name = 'BINDIR'});
$node->stop;
my @upgrade = ('pg_upgrade', '-b', $bindir, '-B', $bindir, '-d', $node->data_dir, '-D', $upgraded->data_dir);
push @upgrade, '-s', $node->host, '-p', $node->port, '-P', $upgraded->port;
my $output;
ok(IPC::Run::run(\@upgrade, '>&', \$output, init => sub { chdir $upgraded->basedir }), 'pg_upgrade') or diag $output;
$upgraded->start;
check_keys('after pg_upgrade', $token, $upgraded);

done_testing();
