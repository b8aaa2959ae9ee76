# Upserts and deletes of a few keys from several clients: each call is right, or a serialization failure.
use strict;
use warnings;
use IdemTest;
use Test::More;

my $node = start_node('main', settings => { deadlock_timeout => '20ms' });
query($node, <<'SQL');
CREATE TABLE t (id int PRIMARY KEY, v bigint) PARTITION BY HASH (id);
CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE t1 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 1);
CREATE TABLE results (result jsonb);
CREATE SEQUENCE versions;
CREATE PROCEDURE feed(source text, deletes text) LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO results SELECT idem.upsert('t', source, version_by => 'v', delete_when => deletes);
EXCEPTION WHEN serialization_failure OR deadlock_detected THEN
    IF current_setting('transaction_isolation') = 'read committed' AND SQLSTATE = '40001' THEN RAISE; END IF;
END $$;
SQL

sub hammer
{
	my ($name, $level, $source, $deletes) = @_;

	query($node, 'TRUNCATE t, results');
	$node->pgbench(
		'--no-vacuum --client=4 --transactions=300',
		0, [qr{processed: 1200/1200}], [qr{^$}], $name,
		{ $name => "BEGIN ISOLATION LEVEL $level; CALL feed(\$\$$source\$\$, '$deletes'); COMMIT;" });
	is(query($node, <<'SQL'), 't', "$name: the counts add up to the table");
SELECT sum((result->'inserted')::int - (result->'deleted')::int) = (SELECT count(*) FROM t) FROM results
SQL
	return;
}

my $one_key = q{SELECT 1 AS id, nextval('versions') AS v};
hammer('come_and_go', 'READ COMMITTED', $one_key, 'v % 2 = 0');
hammer('come_and_go_repeatable', 'REPEATABLE READ', $one_key, 'v % 2 = 0');

hammer('newest', 'READ COMMITTED', $one_key, 'false');
is(query($node, 'SELECT v = last_value FROM t, versions'), 't', 'the newest version has won');

done_testing();
