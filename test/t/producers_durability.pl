# Producers under racing clients, a crash, and a dump and restore.
use strict;
use warnings;

use IdemTest;
use Test::More;

my $node = start_node('main');

query(
	$node, q{
	CREATE ROLE regress_kept;
	CREATE ROLE regress_lost;
	CREATE ROLE regress_backup LOGIN IN ROLE pg_read_all_data;
	GRANT USAGE ON SCHEMA idem TO PUBLIC;
	CREATE TABLE received (seq bigint)});
my $epoch = query($node, q{SELECT idem.open_producer('feed', 'regress_kept')});

# Four clients each send the same 200 messages.
$node->pgbench(
	'--no-vacuum --client=4 --transactions=200 --define=seq=0',
	0,
	[qr{processed: 800/800}],
	[qr{^$}],
	'racing clients',
	{
		'producers_race' => qq{\\set seq :seq + 1
			INSERT INTO received SELECT :seq WHERE idem.accept('feed', $epoch, 's', :seq)}
	});
is(query($node, 'SELECT count(*), count(DISTINCT seq) FROM received'), '200|200', 'each message arrived once');

my $open = session($node);
$open->query(qq{BEGIN; INSERT INTO received SELECT 201 WHERE idem.accept('feed', $epoch, 's', 201)});
my $dropped = query($node, q{SELECT idem.open_producer('dropped')});
query($node, q{SELECT idem.drop_producer('dropped')});
$node->stop('immediate');
$open->kill_client;
$node->start;

is(query($node, 'SELECT last_seq, (SELECT max(seq) FROM received) FROM idem.producers'),
	'200|200', 'after a crash the position agrees with the data');
is(query($node, qq{SELECT idem.accept('feed', $epoch, 's', 201)}), 't', 'the lost batch is accepted again');
cmp_ok(query($node, q{SELECT idem.open_producer('orphan', 'regress_lost')}), '>', $dropped, 'epochs rise after a crash');

$dropped = query($node, q{SELECT idem.open_producer('dropped')});
query($node, q{SELECT idem.drop_producer('dropped')});
my $dump = $node->basedir . '/dump';
$node->command_ok([ 'pg_dump', '-Fc', '-U', 'regress_backup', '-f', $dump, 'postgres' ], 'dump');
query($node, 'DROP ROLE regress_lost; CREATE DATABASE restored');
$node->command_ok([ 'pg_restore', '-j2', '--exit-on-error', '-d', 'restored', $dump ], 'restore without one owner');

is(query($node, 'SELECT producer, last_seq FROM idem.producers ORDER BY 1', 'restored'),
	"feed|201\norphan|", 'both producers are restored');
is( query(
		$node,
		qq{SET ROLE regress_kept; SELECT idem.accept('feed', $epoch, 's', 201), idem.accept('feed', $epoch, 's', 202)},
		'restored'),
	'f|t',
	'the owner goes on where it was');
is(sqlstate($node, qq{SELECT idem.accept('feed', $epoch, 's', 0)}, 'restored'), 'ID007', 'the start is restored');
is(sqlstate($node, q{SET ROLE regress_kept; SELECT idem.open_producer('orphan')}, 'restored'),
	'42501', 'a producer without its owner is not up for grabs');
cmp_ok(query($node, q{SELECT idem.open_producer('dropped')}, 'restored'), '>', $dropped, 'epochs rise after a restore');

done_testing();
