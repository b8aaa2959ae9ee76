# A database with every kind of state, dumped and restored into another cluster.
# test/upgrade/run takes the same database through pg_upgrade.
use strict;
use warnings;

use IdemTest;
use Test::More;

local $ENV{PGCLIENTENCODING} = 'UTF8';
my $files = 'test/upgrade/0.1.0';
my ($questions, $answers) = map { read_file("$files/answers.$_") } qw(sql out);
chomp $answers;

my ($source, $target) = map { start_node($_, create_extension => $_ eq 'source', settings => { jit => 'off' }) } qw(source target);
my $dump = $source->basedir . '/dump';

query($source, read_file("$files/fill.sql") . 'CREATE ROLE regress_backup LOGIN IN ROLE pg_read_all_data');
$source->command_ok([ 'pg_dump', '-f', "$dump.sql", 'postgres' ], 'plain dump');
$source->command_ok([ 'pg_dump', '-U', 'regress_backup', '-Fd', '-j3', '-f', $dump, 'postgres' ],
	'parallel dump with pg_read_all_data');
$source->command_ok([ 'pg_dump', '-Fc', '-T', 'shop.events', '-f', "$dump.part", 'postgres' ], 'dump without a table');

# Clients go on after the dump.
my $tokens = q{SELECT idem.begin_run('late', 'k'), idem.open_producer('late')};
my @late = split /[|]/, query($source, "BEGIN; $tokens; ROLLBACK");

# The roles have other OIDs here.
query($target, q{CREATE ROLE regress_first; CREATE ROLE "regress_Other; é"; CREATE ROLE regress_etl});
query($target, "CREATE DATABASE $_") for qw(plain parallel partial);

query($target, "\\i '$dump.sql'", 'plain');
my @again = split /[|]/, query($target, "BEGIN; $tokens; ROLLBACK", 'plain');
cmp_ok($again[0], '>', $late[0], 'no token is handed out twice');
cmp_ok($again[1], '>', $late[1], 'nor an epoch');
is(query($target, $questions, 'plain'), $answers, 'the answers after a plain restore');

$target->command_ok([ 'pg_restore', '--exit-on-error', '-j3', '-d', 'parallel', $dump ], 'parallel restore');
is(query($target, read_file('test/upgrade/objects.sql'), 'parallel'),
	query($source, read_file('test/upgrade/objects.sql')),
	'the same objects');
is(query($target, $questions, 'parallel'), $answers, 'the answers after a parallel restore');

# Without one role and one table, the rest is whole, and namesakes inherit nothing.
query($target, q{DROP ROLE "regress_Other; é"});
$target->command_ok([ 'pg_restore', '--exit-on-error', '--single-transaction', '-d', 'partial', "$dump.part" ],
	'restore without a role');
my $kept = join ';', map { "SELECT * FROM $_ ORDER BY 1, 2, 3" } qw(idem.ledger idem.attempts idem.producers shop.keys);
is(query($target, $kept, 'partial'), query($source, $kept), 'every row is there');
is( query($target, <<'SQL', 'partial'), "2\n1\n0", 'a new role or table of the same name gets nothing');
CREATE ROLE "regress_Other; é";
CREATE TABLE shop.events AS SELECT date '2000-01-01' AS seen;
CALL idem.expire();
SELECT count(*) FROM idem.expiry;
SELECT count(*) FROM shop.events;
SET ROLE "regress_Other; é";
SELECT count(*) FROM (SELECT FROM idem.ledger UNION ALL SELECT FROM idem.producers) v;
SQL
is( query($target, <<'SQL', 'partial'), "|t\n1|1", 'until a superuser hands it over');
SELECT idem.define_pipeline('theirs', owner => '"regress_Other; é"'), idem.open_producer('theirs', '"regress_Other; é"') > 0;
SET ROLE "regress_Other; é";
SELECT count(*), (SELECT count(*) FROM idem.producers) FROM idem.ledger;
SQL

done_testing();
