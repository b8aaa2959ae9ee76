# load_incremental under slow commits: prepared transactions, a crash, a
# restore, and a seeded random schedule.
use strict;
use warnings;

use IdemTest;
use Test::More;

# With nothing in the background, the rows that a load reads are predictable.
my $node = start_node('main', settings => { max_prepared_transactions => 10, autovacuum => 'off' });

query(
	$node, q{
	CREATE TABLE raw (id serial PRIMARY KEY, at timestamptz DEFAULT now());
	CREATE TABLE by_time (LIKE raw INCLUDING INDEXES);
	CREATE TABLE by_id (LIKE raw INCLUDING INDEXES);
	CREATE TABLE naive (LIKE raw INCLUDING INDEXES);
	CREATE DATABASE elsewhere});

my $loader = session($node);
my $insert = 'INSERT INTO raw DEFAULT VALUES';
my $load = q{SELECT concat(r->'read', ' read, ', r->'inserted', ' new') FROM idem.load_incremental('by_id', 'raw', 'id') r};

sub add_and_load
{
	my ($rows) = @_;

	$loader->query($insert) for 1 .. $rows;
	return $loader->query($load);
}

is(add_and_load(10), '10 read, 10 new', 'the first load reads everything');
is(add_and_load(2), '3 read, 2 new', 'on a quiet server the next starts at the greatest cursor');

my $stranger = session($node, 'elsewhere');
$stranger->query(q{BEGIN; CREATE TABLE t (); PREPARE TRANSACTION 'elsewhere'; BEGIN; SELECT 1});
add_and_load(2);
is(add_and_load(0), '1 read, 0 new', 'transactions in other databases do not count');
$stranger->query(q{COMMIT; COMMIT PREPARED 'elsewhere'});
$stranger->quit;

my $slow = session($node);
$slow->query("BEGIN; $insert");
add_and_load(1) for 1 .. 40;
is(query($node, 'SELECT cardinality(cursors) FROM idem._cursor_notes'), 16, 'a long transaction does not pile up notes');
$slow->query(q{PREPARE TRANSACTION 'slow'});
is(add_and_load(0), '41 read, 0 new', 'loads read back to where it began, and no further');
$_->quit for $slow, $loader;

$node->stop('immediate');
$node->start;
$loader = session($node);
is(add_and_load(0), '41 read, 0 new', 'also after a crash');

# The dump has the later rows in its target, and is restored with the slow one in its source.
my $dump = $node->basedir . '/dump.sql';
$node->command_ok([ 'pg_dump', '-f', $dump, 'postgres' ], 'dump');
$node->command_ok([ 'psql', '-Xq', '-v', 'ON_ERROR_STOP=1', '-f', $dump, 'elsewhere' ], 'restore');
is(query($node, "INSERT INTO raw VALUES (15); $load", 'elsewhere'), '55 read, 1 new', 'after a restore a load rereads');
is(query($node, $load, 'elsewhere'), '1 read, 0 new', 'once');

query($node, q{COMMIT PREPARED 'slow'});
is(add_and_load(0), '42 read, 1 new', 'a prepared transaction is found');
is(add_and_load(0), '1 read, 0 new', 'and then left behind');

# Each writer takes random steps through its transaction, and some are always open.
my $seed = $ENV{SEED} // 1;
srand $seed;
note "seed $seed";

my @writers = map { { session => session($node), name => "writer $_", state => 'idle' } } 1 .. 4;

sub pick
{
	my @choices = @_;

	return $choices[ rand @choices ];
}

sub step
{
	my ($writer) = @_;
	my %moves = (
		idle => [ [ 'BEGIN', 'open' ], [ $insert, 'idle' ] ],
		open => [
			[ $insert, 'open' ],
			[ "SAVEPOINT s; $insert; RELEASE s", 'open' ],
			[ q{SELECT nextval('raw_id_seq')}, 'drawn' ],
			[ 'COMMIT', 'idle' ],
			[ 'ROLLBACK', 'idle' ],
			[ "PREPARE TRANSACTION '$writer->{name}'", 'prepared' ]
		],
		drawn => [ [ q{INSERT INTO raw VALUES (currval('raw_id_seq'))}, 'open' ] ],
		prepared => [ [ "COMMIT PREPARED '$writer->{name}'", 'idle' ] ]);
	my ($sql, $state) = @{ pick(@{ $moves{ $writer->{state} } }) };

	$writer->{session}->query($sql);
	$writer->{state} = $state;
	return;
}

# Loads, and returns the rows read and the visible rows that a target lacks.
my $load_all = q{
	SELECT idem.load_incremental('by_time', 'raw', 'at') -> 'read' FROM idem.load_incremental('by_id', 'raw', 'id');
	SELECT count(*) FROM ((TABLE raw EXCEPT TABLE by_time) UNION ALL (TABLE raw EXCEPT TABLE by_id)) missing;
	INSERT INTO naive SELECT * FROM raw WHERE id > (SELECT coalesce(max(id), 0) FROM naive)};

for my $level ('READ COMMITTED', 'REPEATABLE READ', 'SERIALIZABLE')
{
	my ($missing, $late_reads) = (0, 0);

	for my $round (1 .. 75)
	{
		$loader->query("BEGIN ISOLATION LEVEL $level; SELECT 1");
		for (0 .. rand 2)
		{
			step(pick(@writers)) for 0 .. rand 8;
			my ($read, $lacking) = split /\n/, $loader->query($load_all);
			$missing += $lacking;
			$late_reads = $read if $round > 50 && $read > $late_reads;
		}
		$loader->query(pick('COMMIT', 'COMMIT', 'COMMIT', 'ROLLBACK'));
	}
	is($missing, 0, "$level: after each load the targets hold every row that it could see");
	cmp_ok($late_reads, '<', query($node, 'SELECT count(*) FROM raw') / 2, "$level: loads do not fall behind");
}
cmp_ok(query($node, 'SELECT count(*) FROM raw WHERE id < (SELECT max(id) FROM naive) AND id NOT IN (SELECT id FROM naive)'),
	'>', 20, 'a plain high-water mark loses rows on the same schedule');

$_->{session}->quit for @writers;
$loader->quit;
done_testing();
