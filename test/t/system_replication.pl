# All features together on a streaming standby, after its promotion, and on a logical subscriber.
use strict;
use warnings;

use IdemTest;
use IdemTest::Calls;
use Test::More;

local $ENV{PGCLIENTENCODING} = 'UTF8';
my $files = 'test/upgrade/0.1.0';
my $primary = start_node(
	'primary',
	allows_streaming => 'logical',
	settings => { shared_preload_libraries => 'idem', 'idem.expiry_interval' => '100ms', jit => 'off', max_connections => 20 });

$primary->backup('base');
my $standby = new_node('standby');
$standby->init_from_backup($primary, 'base', has_streaming => 1);
$standby->start;

sub replayed
{
	return $primary->wait_for_catchup($standby, 'replay', $primary->lsn('flush'));
}

# Everything reaches the standby through the WAL.
query($primary, read_file("$files/fill.sql"));
my $db = IdemTest::Calls->new($primary, 'calls');
replayed();

my $reader = session($standby, 'calls', 'regress_worker');
for my $call (grep { $_->{name} ne 'export_file' } $db->calls)
{
	my $writes = $call->{works_on} eq 'tables' || $call->{works_on} eq 'state';

	replayed() if !$writes;
	$reader->start($db->sql($call));
	my $output = 'ok: ' . $db->unmarked($reader->result);
	my $answer = $db->outcome($db->sql($call));
	like($answer, qr/^ok/, "$call->{name} on the primary");
	is($writes ? $reader->sqlstate : $output, $writes ? '25006' : $answer, '... and on the standby');
}
$reader->quit;
replayed();

my $views = join q{;}, 'SELECT target, ttl, last_run_at, total_deleted FROM idem.expiry ORDER BY 1',
  map { "SELECT * FROM idem.$_ ORDER BY 1, 2, 3" } qw(ledger attempts status producers);
my $rows = q{SELECT format('SELECT * FROM %s t ORDER BY t::text', oid::regclass) FROM pg_class
	WHERE relkind = 'r' AND oid >= 16384 ORDER BY oid \gexec};
for my $database (qw(postgres calls))
{
	is(query($standby, $views, $database), query($primary, $views, $database), "$database: the same views");
	is(query($standby, $rows,  $database), query($primary, $rows,  $database), "$database: the same rows");
}

# The subscriber is another database of the primary, so its slot is made apart.
my $tables = <<'SQL';
CREATE EXTENSION idem;
CREATE TABLE keyed (day date, id int, note text, PRIMARY KEY (day, id)) PARTITION BY RANGE (day);
CREATE TABLE keyless (day date, id int, note text);
ALTER TABLE keyless REPLICA IDENTITY FULL;
CREATE TABLE items (day date, id int PRIMARY KEY, note text);
CREATE TABLE mirror (LIKE items INCLUDING ALL);
CREATE TABLE events (LIKE items INCLUDING ALL);
SQL
query($primary, 'CREATE DATABASE publisher; CREATE DATABASE subscriber');
query($primary, 'ALTER DATABASE subscriber SET idem.expiry_enabled = off');
query($primary, "$tables CREATE TABLE whole PARTITION OF keyed DEFAULT", 'subscriber');
query($primary, $tables . <<'SQL', 'publisher');
CREATE TABLE orders AS SELECT date '2020-01-01' + n % 3 AS day, n AS id, 'first' AS note FROM generate_series(1, 300) n;
CREATE PUBLICATION everything FOR ALL TABLES WITH (publish_via_partition_root);
CREATE PUBLICATION counted FOR TABLE keyed, keyless, items, mirror, events;
ALTER TABLE orders REPLICA IDENTITY FULL;
SELECT pg_create_logical_replication_slot('everything', 'pgoutput'), pg_create_logical_replication_slot('counted', 'pgoutput');
SQL
my $connection = $primary->connstr('publisher') =~ s/'/''/gr;
query($primary, <<"SQL", 'subscriber');
CREATE TABLE orders (LIKE keyless);
CREATE SUBSCRIPTION everything CONNECTION '$connection' PUBLICATION everything WITH (create_slot = false, copy_data = false);
SQL

my $loads = <<'SQL';
SELECT idem.replace_partitions('keyed', 'orders');
SELECT idem.run('keyless', '2020-01-02', 'SELECT o.* FROM orders o, generate_series(1, 2) WHERE day = $1', 'keyless', 'day', force => true);
SELECT idem.upsert('items', 'orders', delete_when => $$note = 'second' AND id < 50$$);
SELECT idem.replace_where('events', 'id < 100', 'SELECT day + 365000 AS day, id FROM orders WHERE id < 100');
SELECT idem.load_incremental('mirror', 'orders', 'id');
SQL
my $contents = join q{;}, 'SELECT * FROM idem.ledger', 'SELECT * FROM idem.producers',
  map { "SELECT * FROM $_ ORDER BY 1, 2" } qw(keyed keyless items mirror events);

# The kinds of row change that were published since the last look.
sub sent
{
	return query($primary, <<'SQL', 'publisher');
SELECT string_agg(DISTINCT kind, '' ORDER BY kind)
FROM pg_logical_slot_get_binary_changes('counted', NULL, NULL, 'proto_version', '1', 'publication_names', 'counted'),
     chr(get_byte(data, 0)) kind
WHERE kind IN ('I', 'U', 'D', 'T')
SQL
}

for my $round (
	[ 'first loads', 'I', qq{$loads SELECT idem.accept('feed', idem.open_producer('feed'), 's', 1)} ],
	[   'changed loads', 'DIU', q{
		UPDATE orders SET note = 'second' WHERE id % 7 = 0;
		DELETE FROM orders WHERE id % 11 = 0;
		INSERT INTO orders VALUES ('2020-01-04', 301, 'third');} . $loads
	],
	[ 'a rerun', q{}, $loads ],
	[ 'expiry', 'D', q{SELECT idem.set_ttl('keyed', '1 day', 'day'), idem.set_ttl('keyless', '1 day', 'day'); CALL idem.expire()} ])
{
	my ($what, $kinds, $sql) = @$round;

	query($primary, $sql, 'publisher');
	wait_for($primary, 'SELECT count(*) FROM (TABLE keyed UNION ALL TABLE keyless) t', '0', 'publisher') if $what eq 'expiry';
	query($primary, 'CREATE TEMP TABLE flush_wal ()', 'publisher');
	is(sent(), $kinds, "$what: changes sent");
	$primary->wait_for_catchup('everything', 'replay', $primary->lsn('flush'));
	is(query($primary, $contents, 'subscriber'), query($primary, $contents, 'publisher'), "$what: the subscriber matches");
}
is(sqlstate($primary, q{SELECT idem.swap_table('items', 'orders')}, 'publisher'), '0A000', 'a published table is not swapped');
query($primary, 'ALTER SUBSCRIPTION everything DISABLE', 'subscriber');

# Clients can move to the subscriber, although it receives no sequence.
my $newest = query($primary, q{SELECT idem.begin_run('p', 'a'), idem.open_producer('p')}, 'publisher') =~ s/[|]/, /r;
is( query($primary, "SELECT idem.begin_run('p', 'b') > token, idem.open_producer('p') > epoch FROM (VALUES ($newest)) v (token, epoch)", 'subscriber'),
	't|t', 'tokens and epochs go on there');

replayed();
$primary->stop('immediate');
$_->kill_client for $db->admin, $db->worker;
$standby->promote;
is(query($standby, read_file("$files/answers.sql")) . "\n", read_file("$files/answers.out"), 'the promoted standby carries on');
query($standby, q{INSERT INTO keyless VALUES ('2000-01-01')}, 'publisher');
ok(wait_for($standby, 'SELECT count(*) FROM keyless', '0', 'publisher'), 'and expires rows where nobody has called idem');

done_testing();
