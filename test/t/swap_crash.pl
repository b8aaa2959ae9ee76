# Swaps survive a crash under wal_level = minimal, where new storage is not logged, and stay in their tablespaces.
use strict;
use warnings;
use IdemTest;
use Test::More;

my $node = start_node('main', settings => { wal_level => 'minimal', max_wal_senders => 0, shared_buffers => '2MB' });
my $place = $node->basedir . '/elsewhere';
mkdir $place or BAIL_OUT("could not make $place: $!");

query($node, <<"SQL" . <<'SQL');
CREATE TABLESPACE elsewhere LOCATION '$place';
SQL
CREATE EXTENSION amcheck;
CREATE TABLE rates (id int PRIMARY KEY, round int, note text) TABLESPACE elsewhere;
ALTER TABLE rates ALTER note SET STORAGE external;
CREATE INDEX rates_round ON rates (round) TABLESPACE elsewhere;
CREATE UNLOGGED TABLE loose (LIKE rates INCLUDING ALL);
CREATE FUNCTION swap(round int, target regclass = 'rates') RETURNS jsonb LANGUAGE sql AS $f$
    SELECT idem.swap_table(target, $$
        SELECT id, $3::int AS round, repeat('x', CASE id WHEN 1 THEN 9000 ELSE 1 END) AS note
        FROM generate_series(1, 2000) id $$, params => to_jsonb(round)) $f$;
SQL

sub after_crash
{
	$node->stop('immediate');
	$node->start;
	return query($node, <<'SQL');
DO $$ BEGIN
    PERFORM bt_index_parent_check('rates_pkey', true), bt_index_parent_check('rates_round', true);
    ASSERT NOT EXISTS (SELECT FROM verify_heapam('rates', check_toast => true));
END $$;
SELECT round, count(*), sum(length(note || '')) FROM rates GROUP BY 1
SQL
}

# At commit, new storage is synced if it is larger than this, and else copied to the WAL.
for my $threshold ('0', '1GB')
{
	my $setting = "SET wal_skip_threshold = '$threshold';";

	query($node, "$setting SELECT swap(1)");
	is(after_crash(), '1|2000|10999', "one swap, threshold $threshold");

	query($node, <<"SQL");
$setting BEGIN;
SELECT swap(2); INSERT INTO rates VALUES (0, 2, 'x'); SELECT swap(3); CHECKPOINT;
SAVEPOINT s; SELECT swap(4); ROLLBACK TO s;
INSERT INTO rates VALUES (0, 3, repeat('x', 9000)); DELETE FROM rates WHERE id > 1000;
COMMIT;
UPDATE rates SET id = -id WHERE id > 500;
SQL
	is(after_crash(), '3|1001|18999', "swaps and writes in one transaction, threshold $threshold");
}

query($node, 'BEGIN; SELECT swap(5); ROLLBACK; INSERT INTO rates VALUES (9999, 3, NULL)');
is(after_crash(), '3|1002|18999', 'writes after a rolled-back swap are logged');

my $open = session($node);
$open->query('BEGIN; SELECT swap(6)');
query($node, 'CHECKPOINT');
is(after_crash(), '3|1002|18999', 'an uncommitted swap leaves the old rows');
$open->kill_client;

query($node, q{SET default_tablespace = elsewhere; SELECT swap(7), swap(7, 'loose')});
is(after_crash(), '7|2000|10999', 'a swap under another default_tablespace');
is( query($node, <<'SQL'), 'loose_round_idx rates rates_round toast', 'moves nothing');
SELECT string_agg(name, ' ' ORDER BY name)
FROM pg_class, coalesce(CASE relkind WHEN 't' THEN 'toast' END, relname::text) name
WHERE (relname ~ '^(rates|loose)' OR relkind = 't') AND reltablespace = (SELECT oid FROM pg_tablespace WHERE spcname = 'elsewhere')
SQL
is(query($node, 'INSERT INTO loose VALUES (1); SET enable_seqscan = off; SELECT count(*) FROM loose WHERE id > 0'),
	'1', 'an unlogged table is empty and usable');

# Beyond a quarter of shared_buffers, rows go through a ring of buffers.
query($node, q{SELECT idem.swap_table('rates', $$ SELECT id, 8 AS round, repeat('x', 200) AS note FROM generate_series(1, 12000) id $$)});
is(after_crash(), '8|12000|2400000', 'a swap that is larger than the cache');

done_testing();
