# Prints the figures of docs/scaling.md: test/citus/run test/citus/measure.pl
#
# idem and hand-written SQL take turns on one cluster, and each figure is the
# median of its rounds.  IDEM_ROWS and IDEM_ROUNDS change the size.
use strict;
use warnings;
use CitusTest;
use IdemTest;
use Test::More;
use Time::HiRes qw(time);

my $rows = $ENV{IDEM_ROWS} // 100_000;
my $rounds = $ENV{IDEM_ROUNDS} // 5;
my $claims = 300;
my ($node, @workers) = start_cluster(shared_buffers => '256MB', work_mem => '32MB', autovacuum => 'off', 'citus.shard_count' => 8);
my $client = session($node);

query($node, <<"SQL");
SELECT idem.create_key_table('keys'), idem.create_key_table('sized');
CREATE TABLE own_keys (key text COLLATE "C" PRIMARY KEY, lease_until timestamptz, expires_at timestamptz, response text);
CREATE INDEX ON own_keys (expires_at);
SELECT create_distributed_table(name, 'key') FROM unnest('{keys,own_keys,sized}'::regclass[]) name;

CREATE FUNCTION own_claim(wanted text, at timestamptz DEFAULT clock_timestamp()) RETURNS text LANGUAGE plpgsql AS \$\$
BEGIN
	INSERT INTO own_keys VALUES (wanted, at + interval '5 minutes', at + interval '1 day') ON CONFLICT DO NOTHING;
	IF FOUND THEN
		RETURN 'new';
	END IF;
	RETURN (SELECT coalesce(response, 'busy') FROM own_keys WHERE key = wanted);
END \$\$;

CREATE TABLE orders (id bigint, day date, shop int, total numeric, note text);
CREATE TABLE sales (LIKE orders, PRIMARY KEY (id));
CREATE TABLE own_sales (LIKE sales INCLUDING ALL);
SELECT create_distributed_table(name, 'id') FROM unnest('{orders,sales,own_sales}'::regclass[]) name;
INSERT INTO orders SELECT i, '2026-05-12', i % 100, i % 1000 / 10.0, md5(i::text) FROM generate_series(1, $rows) i;
INSERT INTO sales TABLE orders;
INSERT INTO own_sales TABLE orders;
VACUUM ANALYZE orders, sales, own_sales;
SQL

my (%times, %wal, @names);

# How far the workers have written their WAL, in all.
sub wal_position
{
	return $client->query(q{SELECT sum(result::pg_lsn - '0/0') FROM run_command_on_workers('SELECT pg_current_wal_insert_lsn()')});
}

# Times SQL that does something "count" times, and returns its output.
sub measure
{
	my ($name, $count, $sql) = @_;
	my $position = wal_position();
	my $start = time;
	my $output = $client->query($sql);

	push @names, $name if !$times{$name};
	push @{ $times{$name} }, (time - $start) * 1000 / $count;
	push @{ $wal{$name} }, (wal_position() - $position) / $count;
	return $output;
}

sub sorted
{
	my ($values) = @_;
	my @sorted = sort { $a <=> $b } @{$values};

	return @sorted;
}

# A claim for each of a round's keys, each in a transaction of its own.
sub claims
{
	my ($round, $call) = @_;

	return "DO \$\$ BEGIN FOR i IN 1..$claims LOOP PERFORM " . sprintf($call, "md5('$round-' || i)::uuid::text") . '; COMMIT; END LOOP; END $$';
}

my $slice = q{day = '2026-05-12'};
for my $round (1 .. $rounds)
{
	for my $kind ('new', 'repeated')
	{
		measure("claim, $kind key: idem", $claims, claims($round, q{idem.claim('keys', %s)}));
		measure("claim, $kind key: by hand", $claims, claims($round, 'own_claim(%s)'));
	}
	for my $source ([ 'co-located', 'id' ], [ 'not co-located', 'id + 0 AS id' ])
	{
		my $sql = "SELECT idem.replace_partition('sales', '2026-05-12', 'SELECT $source->[1], day, shop, total, note FROM orders WHERE day = \$1', 'day')";

		like(measure("rerun: idem, $source->[0]", 1, $sql), qr/"unchanged": $rows\b/, 'a rerun');
	}
	measure('rerun: ON CONFLICT', 1, <<"SQL");
BEGIN;
DELETE FROM own_sales s WHERE $slice AND NOT EXISTS (SELECT FROM orders o WHERE o.id = s.id AND o.$slice);
INSERT INTO own_sales AS s SELECT * FROM orders WHERE $slice
ON CONFLICT (id) DO UPDATE SET day = excluded.day, shop = excluded.shop, total = excluded.total, note = excluded.note
WHERE (s.day, s.shop, s.total, s.note) IS DISTINCT FROM (excluded.day, excluded.shop, excluded.total, excluded.note);
COMMIT
SQL
	measure('rerun: MERGE', 1, <<"SQL");
BEGIN;
DELETE FROM own_sales s WHERE $slice AND NOT EXISTS (SELECT FROM orders o WHERE o.id = s.id AND o.$slice);
MERGE INTO own_sales s USING (SELECT * FROM orders WHERE $slice) o ON s.id = o.id
WHEN MATCHED AND (s.day, s.shop, s.total, s.note) IS DISTINCT FROM (o.day, o.shop, o.total, o.note)
	THEN UPDATE SET day = o.day, shop = o.shop, total = o.total, note = o.note
WHEN NOT MATCHED THEN INSERT VALUES (o.id, o.day, o.shop, o.total, o.note);
COMMIT
SQL
	measure('rerun: DELETE and INSERT', 1, "BEGIN; DELETE FROM own_sales WHERE $slice; INSERT INTO own_sales SELECT * FROM orders WHERE $slice; COMMIT");
	$client->query('VACUUM own_sales');
}

for my $name (@names)
{
	my @ms = sorted($times{$name});

	diag sprintf '%-32s %9.3f ms (%.3f to %.3f) %11.0f bytes of WAL', $name, @ms[ $#ms / 2, 0, -1 ], (sorted($wal{$name}))[ $#ms / 2 ];
}

# Rows as claim leaves them, in the random order of their keys.
$client->query(<<"SQL");
INSERT INTO sized SELECT md5(i::text)::uuid, completed, attempt, expires_at + i * interval '1 ms', lease_until, token + i, request
FROM (SELECT * FROM keys LIMIT 1) model, generate_series(1, $rows) i
SQL
diag sprintf 'a claimed key of 36 bytes takes %.0f bytes with its indexes', $client->query(q{SELECT citus_total_relation_size('sized')}) / $rows;

$client->quit;
done_testing();
