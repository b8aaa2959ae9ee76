# export_file: its formats, and what each way of ending a transaction leaves in the folder.
use strict;
use warnings;

use File::Temp qw(tempdir);
use IdemTest;
use Test::More;

my $node = start_node('main', settings => { max_prepared_transactions => 1 });
my $dir = tempdir(CLEANUP => 1);

# The call that exports a source to a file of the folder.
sub export
{
	my ($name, $source, $format) = @_;

	return "SELECT idem.export_file('$dir/$name', \$source\$$source\$source\$, '" . ($format // 'csv') . q{');};
}

# The folder's files and their content, hidden ones too.
sub files
{
	opendir my $folder, $dir or die "could not read $dir: $!\n";
	return { map { $_ => read_file("$dir/$_") } grep { -f "$dir/$_" } readdir $folder };
}

# The same, after which the folder is emptied.
sub take_files
{
	my $files = files();

	unlink map { "$dir/$_" } keys %{$files};
	return $files;
}

# What an export writes.
sub exported
{
	my ($source, $format, $database) = @_;

	query($node, export('out', $source, $format), $database);
	return take_files()->{out};
}

# Formats

query(
	$node, <<'SQL');
CREATE TABLE tricky AS
SELECT g AS id, v AS "a ""b"", c", ARRAY[v] AS list, g / 7.0 AS n, date '2026-05-12' + g AS day, g % 2 = 0 AS even
FROM generate_series(1, 500) g,
     unnest(ARRAY['x', '', NULL, 'a,b', 'say "hi"', E'two\nlines', E'cr\r', '\.', ' pad ', U&'\00e9']) v;
CREATE TABLE toasted AS SELECT string_agg(md5(g::text), '') AS v FROM generate_series(1, 5000) g;
SQL
for my $source ('TABLE tricky', 'SELECT "a ""b"", c" FROM tricky ORDER BY id DESC, 1', 'TABLE toasted',
	'SELECT 1 AS a, 2 AS a', 'SELECT FROM toasted', 'SELECT 1 AS a WHERE false')
{
	query($node, "COPY ($source) TO '$dir/copy' (FORMAT csv, HEADER);" . export('out', $source));
	is((stat "$dir/out")[2], (stat "$dir/copy")[2], 'the mode is as from COPY');
	my $files = take_files();
	ok($files->{out} eq $files->{copy}, "csv is as from COPY: $source");
}
my $summary = query($node, export('out', 'tricky'));
is($summary, '{"rows": 5000, "bytes": ' . (-s "$dir/out") . ', "status": "ok"}', 'a table by its name');
is(query($node, export('out', 'SELECT 1 AS a WHERE false')), '{"rows": 0, "bytes": 2, "status": "empty"}', 'no rows');
is(take_files()->{out}, "a\n", 'an empty export replaces the file too');

is( exported(q{SELECT 1 AS n, E'a\n"' AS t, NULL AS z, E'{"k":\r\n1}'::json AS j, '{1}'::int[] AS l}, ' JSONL '),
	qq({"n":1,"t":"a\\n\\"","z":null,"j":{"k":  1},"l":[1]}\n),
	'jsonl has one line a row');
is(length exported('toasted', 'jsonl'), 160_009, 'jsonl of a toasted value');

my @cells = (
	[ q{'plain A1'} => 'plain A1' ],
	[ q{'=1+1'} => q{"'=1+1"} ],
	[ q{' @SUM("a")'} => q{"' @SUM(""a"")"} ],
	[ q{'+44 20'} => q{"'+44 20"} ],
	[ q{E'\tx'} => qq{"'\tx"} ],
	[ q{'007'} => '"=""007"""' ],
	[ q{'3-4'} => '"=""3-4"""' ],
	[ q{'1E5'} => '"=""1E5"""' ],
	[ q{'SEPT2'} => '"=""SEPT2"""' ],
	[ q{'true'::text} => '"=""true"""' ],
	[ q{'#N/A'} => '"=""#N/A"""' ],
	[ q{'1"&A1&"'} => '"=""1""""&A1&"""""""' ],
	[ q{repeat('1', 256)} => q{"'} . ('1' x 256) . q{"} ],
	[ q{'a;=1'} => '"a;=1"' ],
	[ q{E'1\n2'} => qq{"1\n2"} ],
	[ q{''} => q{""} ],
	[ q{NULL} => q{} ],
	[ q{-1.50} => '-1.50' ],
	[ q{123456789012345} => '123456789012345' ],
	[ q{-1234567890123456} => '"=""-1234567890123456"""' ],
	[ q{'-Infinity'::float8} => q{"'-Infinity"} ],
	[ q{interval '-1 day'} => q{"'-1 days"} ],
	[ q{date '2026-05-12'} => '2026-05-12' ],
	[ q{true} => 'TRUE' ]);
for my $cell (@cells)
{
	is(exported(qq{SELECT $cell->[0] AS "=h"}, 'excel'), qq{\xef\xbb\xbf"'=h"\r\n$cell->[1]\r\n}, "excel: $cell->[0]");
}

query($node, qq{SELECT idem.export_file('$dir/out', 'SELECT \$3->>''v'' AS v', params => '{"v": "it''s"}')});
is(take_files()->{out}, "v\nit's\n", 'params');

query($node, q{CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1'});
query($node, 'CREATE EXTENSION idem', 'latin');
is(exported('SELECT chr(233) AS v', 'csv', 'latin'), "v\n\xc3\xa9\n", 'csv from LATIN1 is UTF-8');
is(exported('SELECT chr(233) AS v', 'jsonl', 'latin'), qq({"v":"\xc3\xa9"}\n), 'jsonl too');
is(exported('SELECT chr(233) AS v', 'excel', 'latin'), "\xef\xbb\xbfv\r\n\xc3\xa9\r\n", 'excel too');

# Transactions

my ($one, $two) = (session($node), session($node));
my %old = (a => "v\n0\n");
my @value = map { "SELECT $_ AS v" } 0 .. 3;

query($node, export('a', $value[0]));
$one->query('BEGIN;' . export('a', $value[1]) . export('b', $value[1]));
ok(read_file("$dir/a") eq $old{a} && !-e "$dir/b", 'nothing shows before the commit');
$one->query('ROLLBACK');
is_deeply(files(), \%old, 'a rollback leaves the old file');

is(sqlstate($node, export('a', 'SELECT 1 / (30000 - g) FROM generate_series(1, 30000) g')), '22012', 'a source fails');
is(sqlstate($node, 'BEGIN;' . export('a', $value[1]) . q{PREPARE TRANSACTION 'x'}), '0A000', 'PREPARE is refused');
like(
	query($node, 'SELECT idem.verify($$' . export('a', $value[1]) . export('b', $value[1]) . '$$)'),
	qr/"idempotent": true/,
	'verify runs an export');
is_deeply(files(), \%old, 'none of these leaves anything');

my $lost = session($node);
$lost->query('BEGIN;' . export('a', $value[1]));
$lost->kill_client;
wait_for($node, 'SELECT count(*) = 0 FROM pg_stat_activity WHERE pid = ' . $lost->pid);
is_deeply(files(), \%old, 'nor does a lost connection');

$one->query('BEGIN;' . export('a', $value[1]) . export('b', $value[1]));
mkdir "$dir/b";
$one->start('COMMIT');
$one->result;
is($one->sqlstate, '42809', 'a rename that fails fails the commit');
is_deeply(files(), \%old, 'and the file renamed before it is put back');
rmdir "$dir/b";

query($node, 'CREATE TABLE skew (n int)');
$_->query('BEGIN ISOLATION LEVEL SERIALIZABLE; INSERT INTO skew SELECT count(*) FROM skew') for $one, $two;
$two->query(export('a', $value[1]) . export('b', $value[1]));
$one->query('COMMIT');
$two->start('COMMIT');
$two->result;
is($two->sqlstate, '40001', 'a serialization failure at the commit');
is_deeply(take_files(), \%old, 'puts back the old file and removes the new');

$one->query(
	    'BEGIN;'
	  . export('a', $value[1])
	  . 'SAVEPOINT kept;'
	  . export('b', $value[1])
	  . 'RELEASE kept; SAVEPOINT undone;'
	  . export('a', $value[2])
	  . 'SAVEPOINT inside;'
	  . export('c', $value[2])
	  . 'RELEASE inside; ROLLBACK TO undone; COMMIT');
is_deeply(take_files(), { a => "v\n1\n", b => "v\n1\n" }, 'savepoints');

$one->query('BEGIN;' . export('a', $value[1]) . export('./a', $value[2]) . export('a', $value[3]) . 'COMMIT');
is_deeply(take_files(), { a => "v\n3\n" }, 'of several exports to one path the last stands');

$one->query('BEGIN;' . export('a', $value[1]));
$two->query('BEGIN;' . export('a', $value[2]) . 'COMMIT');
is(read_file("$dir/a"), "v\n2\n", 'two connections export to one path without waiting');
$one->query('COMMIT');
is_deeply(take_files(), { a => "v\n1\n" }, 'and the last commit stands');
$_->quit for $one, $two;

# Refusals

mkdir "$dir/closed", oct 500;
symlink "$dir/absent", "$dir/link";
query(
	$node, q{
	CREATE ROLE regress_plain;
	CREATE ROLE regress_writer IN ROLE pg_write_server_files;
	GRANT USAGE ON SCHEMA idem TO PUBLIC});
for my $case (
	[ '42501', 'an unwritable folder', export('closed/a', $value[1]) ],
	[ '58P01', 'a missing folder', export('absent/a', $value[1]) ],
	[ '22023', 'a folder', export('closed', $value[1]) ],
	[ '22023', 'a final slash', export('absent/', $value[1]) ],
	[ '22023', 'a link', export('link', $value[1]) ],
	[ '22023', 'a relative path', q{SELECT idem.export_file('a.csv', 'tricky')} ],
	[ '22023', 'an unknown format', export('a', $value[1], 'xlsx') ],
	[ '22023', 'a source that writes', export('a', 'DELETE FROM tricky RETURNING *') ],
	[ '42701', 'one name twice in jsonl', export('a', 'SELECT 1 AS a, 2 AS a', 'jsonl') ],
	[ '22004', 'a NULL path', q{SELECT idem.export_file(NULL, 'tricky')} ],
	[ '22004', 'a NULL source', qq{SELECT idem.export_file('$dir/a', NULL)} ],
	[ '22004', 'a NULL format', qq{SELECT idem.export_file('$dir/a', 'tricky', NULL)} ],
	[ '42501', 'a role that may not write files', 'SET ROLE regress_plain;' . export('a', $value[1]) ],
	[ '42501', 'a table that the role may not read', 'SET ROLE regress_writer;' . export('a', 'tricky') ])
{
	is(sqlstate($node, $case->[2]), $case->[0], "refused: $case->[1]");
}
query($node, 'SET ROLE regress_writer; BEGIN READ ONLY;' . export('a', $value[1]) . 'COMMIT');
is_deeply(take_files(), { a => "v\n1\n" }, 'pg_write_server_files is enough, and the refusals left nothing');

done_testing();
