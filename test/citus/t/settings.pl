# A connection's settings mean the same for a load on the workers as for one
# here, and the load leaves them as it found them.
use strict;
use warnings;
use CitusTest;
use IdemTest;
use Test::More;

my ($node, @workers) = start_cluster();

query($node, <<'SQL');
CREATE TABLE orders (id int, at timestamptz, day date);
CREATE TABLE spread (id int, at timestamptz, day date);
CREATE TABLE spread_keyed (id int PRIMARY KEY, at timestamptz, day date);
CREATE TABLE plain (LIKE spread);
CREATE TABLE plain_keyed (LIKE spread_keyed INCLUDING ALL);
SELECT create_distributed_table(name, 'id') FROM unnest('{orders,spread,spread_keyed}'::regclass[]) name;
INSERT INTO orders VALUES (1, '2026-05-12 01:00+00', '2026-05-06'), (2, '2026-05-12 12:00+00', '2026-06-05');
SQL

my $new_york = q{SET TimeZone = 'America/New_York';};
my $evening = q{SELECT 1 AS id, timestamptz '2026-05-12 01:00+00' AS at};
for my $target ('plain', 'spread')
{
	my $replace = "$new_york SELECT idem.replace_where('$target', \$\$at::date = '2026-05-11'\$\$, \$\$$evening\$\$)";

	query($node, "INSERT INTO $target VALUES (3, '2026-05-11 01:00+00')");
	is(counts(query($node, $replace)), '1/0/0/0', "$target: a predicate is read in the connection's zone");
	is(counts(query($node, $replace)), '0/0/0/1', 'so a rerun finds its row');
	is(counts(query($node, $replace =~ s/1 AS id/2 AS id/r)), '1/0/1/0', 'and a change deletes it');

	$replace =~ s/'$target'/'${target}_keyed'/;
	query($node, $replace);
	is(counts(query($node, $replace =~ s/01:00/02:00/r)), '0/1/0/0', 'or updates it');
	is(counts(query($node, $replace =~ s/1 AS id/2 AS id/r)), '1/0/1/0', 'or deletes it by key');

	for my $id ('id', 'id + 0 AS id')
	{
		query($node, "TRUNCATE $target; SET DateStyle = 'SQL, DMY'; "
			  . "SELECT idem.replace_partition('$target', '2026-05-06', 'SELECT $id, \$1 AS day FROM orders WHERE day = \$1', 'day')");
		is(query($node, "SELECT id FROM $target"), 1, "$target, $id: a day is not taken for a month");
	}
}

for my $id ('id', 'id + 0 AS id')
{
	query($node, "TRUNCATE spread_keyed; $new_york SELECT idem.upsert('spread_keyed', 'SELECT $id, at AS day FROM orders')");
	is(query($node, 'SELECT day FROM spread_keyed ORDER BY id'), "2026-05-11\n2026-05-12", "$id: a cast is in the connection's zone");
}

query($node, <<'SQL');
SET DateStyle = 'SQL, DMY';
SELECT idem.define_pipeline('daily', 'day', time_zone => 'Asia/Shanghai');
SELECT idem.run('daily', '2026-05-12', 'INSERT INTO plain (id) SELECT id + 100 FROM orders WHERE at >= $1 AND at < $2');
SQL
is(query($node, 'SELECT id FROM plain WHERE id > 100 ORDER BY id'), "101\n102", q{a run's bounds reach the workers in any style});

my $local = q{SELECT FROM idem.replace_partition('plain', '2026-01-01', 'SELECT $1 AS day', 'day', time_zone => 'Asia/Tokyo');};
my $hour = 'SELECT extract(hour FROM at) FROM orders WHERE id = 1;';
my $failed = "SAVEPOINT s; DO \$x\$ BEGIN PERFORM idem.replace_partition('plain', '2026-01-01', 'SELECT \$1 AS day WHERE 1 / 0 = 1', 'day', "
  . "time_zone => 'Asia/Tokyo'); EXCEPTION WHEN division_by_zero THEN END \$x\$;";
for my $case (
	[ 'its own zone', $new_york, 1 ],
	[ 'the zone that SET LOCAL gave it', q{SET LOCAL citus.propagate_set_commands = local; SET LOCAL TimeZone = 'America/New_York';}, 21 ])
{
	my ($name, $setup, $expected) = @{$case};

	is(query($node, "BEGIN; $setup $hour $local $hour $failed $hour SHOW TimeZone; COMMIT") =~ s/\s+/ /gr,
		"$expected $expected $expected America/New_York", "after a load, a worker has $name");
}

query($node, <<"SQL");
CREATE FUNCTION nested_hour() RETURNS int LANGUAGE plpgsql AS \$f\$
BEGIN
	PERFORM idem.replace_partition('plain_keyed', '2026-01-01', 'SELECT 9 AS id, \$1 AS day', 'day');
	RETURN (SELECT extract(hour FROM at) FROM orders WHERE id = 1);
END \$f\$;
SELECT idem.replace_partition('plain', '2026-02-01', 'SELECT nested_hour() AS id, \$1 AS day', 'day', time_zone => 'Asia/Tokyo');
SQL
is(query($node, q{SELECT id FROM plain WHERE day = '2026-02-01'}), 10, q{a load within a load gives the outer one's zone back});

is(sqlstate($node, 'CREATE TEMP TABLE scratch (day date); BEGIN READ ONLY; ' . $local =~ s/plain/scratch/r), '00000', 'a read-only transaction loads a temporary table');
is(sqlstate($workers[0], 'CREATE TABLE plain (day date); ' . $local), '00000', 'a worker loads a table of its own');
is(sqlstate($node, "BEGIN; $local PREPARE TRANSACTION 'load'"), '0A000', 'Citus refuses to prepare a transaction that set a zone for its workers');

done_testing();
