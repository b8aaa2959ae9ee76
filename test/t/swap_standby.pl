# Swaps under readers: on the primary they stall only briefly, and a standby ends up the same.
use strict;
use warnings;
use IdemTest;
use Test::More;

my $primary = start_node('primary', allows_streaming => 1, settings => { max_standby_streaming_delay => -1 });
$primary->backup('base');
my $standby = new_node('standby');
$standby->init_from_backup($primary, 'base', has_streaming => 1);
$standby->start;

query($primary, <<'SQL');
CREATE EXTENSION amcheck;
CREATE TABLE sales (day int, id int, round int, note text, PRIMARY KEY (day, id)) PARTITION BY LIST (day);
ALTER TABLE sales ALTER note SET STORAGE external;
CREATE INDEX ON sales (round);
CREATE FUNCTION swap(day int, round int) RETURNS jsonb LANGUAGE sql AS $f$
    SELECT idem.swap_partition('sales', day::text, $$
        SELECT $1 AS day, id, $3::int AS round, repeat(md5($3::text), CASE id WHEN 1 THEN 500 ELSE 1 END) AS note
        FROM generate_series(1, 500) id $$, params => to_jsonb(round)) $f$;
CREATE FUNCTION assert_whole() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
    ASSERT (SELECT count(*) = 500 AND count(DISTINCT round) = 1 AND bool_and(note LIKE md5(round::text) || '%')
            FROM sales WHERE day = 1 AND id > 0); END $$;
SELECT swap(1, 0), swap(2, 0);
SQL

# A reader gets past a swap that waits for a long one.
my ($long, $swapper) = (session($primary), session($primary));
$long->query('BEGIN; SELECT count(*) FROM sales');
$swapper->start(q{SELECT swap(1, 1) -> 'inserted'});
$swapper->wait_until_blocked;
is(query($primary, q{SET lock_timeout = '5s'; } . ('SELECT max(round) FROM sales;' x 3)),
	"0\n0\n0", 'new readers see the old rows meanwhile');
$long->query('COMMIT');
is($swapper->result, '500', 'the swap ends after the long reader');

# It can be cancelled there.
$long->query('BEGIN; SELECT count(*) FROM sales');
$swapper->start('SELECT swap(1, 2)');
$swapper->wait_until_blocked;
wait_for($primary,
	q{SELECT NOT bool_or(state = 'active' AND pg_cancel_backend(pid)) FROM pg_stat_activity WHERE pid = }
	  . $swapper->pid);
$swapper->result;
is($swapper->sqlstate, '57014', 'a cancel ends the wait');
$long->query('COMMIT');

# Two swaps that have each read the other's leaf.
my $source = q{'SELECT $1 AS day, 1 AS id FROM pg_advisory_xact_lock_shared(1)'};
my @rivals = (session($primary), session($primary));
$long->query('SELECT pg_advisory_lock(1)');
for my $day (1, 2)
{
	$rivals[ $day - 1 ]->start("BEGIN; TABLE sales LIMIT 0; SELECT idem.swap_partition('sales', '$day', $source); ROLLBACK");
	$rivals[ $day - 1 ]->wait_until_blocked;
}
$long->query('SELECT pg_advisory_unlock(1)');
$_->result for @rivals;
is(join(q{ }, sort map { $_->sqlstate } @rivals), '00000 40P01', 'one of two deadlocked swaps goes on');
$_->quit for $long, @rivals;

# Readers on both servers never see the day empty or mixed.
my $reads = "DO 'BEGIN FOR i IN 1..300 LOOP PERFORM assert_whole(); COMMIT; END LOOP; END'";
$primary->wait_for_catchup($standby, 'replay', $primary->lsn('insert'));
my @readers = (session($primary), session($standby));
$_->start($reads) for @readers;
$swapper->query("SELECT swap(1, $_)") for 3 .. 25;
$_->result for @readers;
is($readers[0]->sqlstate, '00000', 'whole days on the primary');
is($readers[1]->sqlstate, '00000', 'whole days on the standby');

$swapper->query('BEGIN; SELECT swap(2, 1); SAVEPOINT s; SELECT swap(2, 2); ROLLBACK TO s');
$swapper->query('DELETE FROM sales WHERE id = 7; COMMIT');
$_->quit for $swapper, @readers;
$primary->wait_for_catchup($standby, 'replay', $primary->lsn('insert'));

my $content = 'SELECT day, round, count(*), md5(string_agg(note, id::text ORDER BY id)) FROM sales GROUP BY 1, 2 ORDER BY 1';
like(query($primary, $content), qr/\A1[|]25[|]499[|]\w+\n2[|]1[|]499[|]\w+\z/, 'the last swaps stand');
is(query($standby, $content), query($primary, $content), 'the standby has the same rows');
is(query($standby, <<'SQL'), '4', 'and sound indexes');
SELECT count(bt_index_check(indexrelid, true)) FROM pg_index WHERE indrelid IN ('sales_1'::regclass, 'sales_2'::regclass)
SQL

done_testing();
