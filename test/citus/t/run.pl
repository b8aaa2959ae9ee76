# run commits the ledger and the shards together, also when a worker stops.
use strict;
use warnings;
use CitusTest;
use IdemTest;
use Test::More;

my ($node, @workers) = start_cluster();

query($node, <<'SQL');
CREATE TABLE orders (id int, at timestamptz, total int);
CREATE TABLE sales (id int PRIMARY KEY, day date, total int);
SELECT create_distributed_table('orders', 'id'), create_distributed_table('sales', 'id');
INSERT INTO orders SELECT i, '2026-05-11 20:00+00', 1 FROM generate_series(1, 1000) i;
SELECT idem.define_pipeline('daily', 'day', time_zone => 'Asia/Tokyo');
SQL

my $source = 'SELECT id, at::date AS day, total FROM orders WHERE at >= $1 AND at < $2';
my $state = 'SELECT count(*), sum(total), (SELECT concat_ws(chr(32), status, version) FROM idem.ledger) FROM (SELECT * FROM sales OFFSET 0) s';

sub run_sql
{
	my ($version) = @_;

	return "SELECT idem.run('daily', '2026-05-12', \$\$$source\$\$, 'sales', 'day', version => '$version') ->> 'ran'";
}

is(query($node, run_sql('a')), 'true', 'a run loads a distributed table');
is(query($node, run_sql('a')), 'false', 'once');
is(query($node, $state), '1000|1000|ok a', q{in the pipeline's zone});

# The load has deleted on both workers, and waits on the second to update a row.
query($node, 'DELETE FROM orders WHERE id > 900; UPDATE orders SET total = 2');
my $held = query($node, sprintf <<'SQL', $workers[1]->port);
SELECT min(id) FROM generate_series(1, 900) id, pg_dist_shard_placement
WHERE shardid = get_shard_id_for_distribution_column('sales', id) AND nodeport = %d
SQL
my ($holder, $task) = (session($workers[1]), session($node));
$holder->query("BEGIN; SELECT FROM sales WHERE id = $held FOR UPDATE");
$task->start(run_sql('b'));
wait_for($workers[1], q{SELECT count(*) > 0 FROM pg_locks WHERE locktype = 'transactionid' AND NOT granted});
is(query($workers[0], q{SELECT count(*) > 0 FROM pg_stat_activity WHERE backend_xid IS NOT NULL}), 't', 'the other worker has written');
$workers[1]->stop('immediate');
$task->result;
isnt($task->sqlstate, '00000', 'the run fails when a worker stops in mid-load');
$_->kill_client for $holder, $task;
$workers[1]->start;

is(query($node, $state), '1000|1000|ok a', 'nothing is half applied');
is(query($node, 'SELECT status FROM idem.attempts ORDER BY started_at DESC LIMIT 1'), 'error', 'the attempt is on record');
is(query($node, run_sql('b')), 'true', 'the retry runs');
is(query($node, $state), '900|1800|ok b', 'and loads every shard');

query($node, 'UPDATE orders SET total = 3');
$task = session($node);
$task->query('BEGIN; ' . run_sql('c'));
$workers[0]->stop('immediate');
$task->start('COMMIT');
$task->result;
isnt($task->sqlstate, '00000', 'the commit fails when a worker stops after the load');
$task->quit;
$workers[0]->start;
query($node, 'SELECT recover_prepared_transactions()');
is(query($node, $state), '900|1800|ok b', 'the ledger and the shards both roll back');

is(query($node, q{SELECT idem.run('daily', '2026-05-12', 'UPDATE sales SET total = 4 WHERE day >= $1::date; SELECT FROM sales WHERE total = 4', force => true) -> 'result'}),
	'{"rows": 900}', 'plain statements run on distributed tables');

query($node, "CALL idem.backfill('daily', '2026-05-11', '2026-05-13', \$\$$source\$\$, 'sales', 'day', version => 'd')");
is(query($node, q{SELECT string_agg(status, ' ' ORDER BY partition_key) FROM idem.ledger; SELECT sum(total) FROM sales}),
	"empty ok empty\n2700", 'a backfill');

query($node, q{CALL idem.backfill('daily', '2026-05-05', '2026-05-13', 'UPDATE sales SET total = total + ($3)::int WHERE day = $1::date', force => true, params => '2')});
is(query($node, 'SELECT sum(total) FROM sales'), '4500', 'a backfill of plain statements');

done_testing();
