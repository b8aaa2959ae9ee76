# A key table that is distributed by key answers as a local one does, and its
# expired rows are deleted by the coordinator alone.
use strict;
use warnings;
use CitusTest;
use IdemTest;
use Test::More;

my ($node, @workers) = start_cluster(shared_preload_libraries => 'citus,idem', 'idem.expiry_interval' => '1s', 'idem.expiry_batch_size' => 100);

query($node, <<'SQL');
SELECT idem.create_key_table('plain'), idem.create_key_table('spread');
SELECT idem.once('spread', 'from before');
SELECT create_distributed_table('spread', 'key');
SELECT truncate_local_data_after_distributing_table('spread');
CREATE TABLE effects (key text, n int);
SELECT create_distributed_table('effects', 'key');

-- Random calls on few keys, and their answers.  Tokens differ between tables, so only their use is compared.
CREATE FUNCTION answers(keys regclass, steps int) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
	tokens jsonb := '{}';
	name text;
	token bigint;
	claim record;
	answer text;
BEGIN
	PERFORM setseed(0.25);
	FOR step IN 1..steps LOOP
		name := 'k' || step / 40 || floor(random() * 5);
		token := coalesce((tokens ->> name)::bigint, 1) + (random() < 0.1)::int;
		BEGIN
			CASE floor(random() * 12)::int
			WHEN 0 THEN answer := 'once ' || idem.once(keys, name);
			WHEN 1 THEN answer := 'each ' || (SELECT count(*) FROM idem.once_each(keys, ARRAY[name, name, name || step]));
			WHEN 2 THEN answer := 'execute ' || idem.execute_once(keys, name || 'x', 'INSERT INTO effects VALUES (''a'', 1), (''b'', 2)')::text;
			WHEN 3, 4 THEN answer := 'complete' || idem.complete(keys, name, token, 'é' || step, 201);
			WHEN 5 THEN answer := 'release' || idem.release(keys, name, token);
			WHEN 6 THEN answer := 'extend' || idem.extend(keys, name, token, '1 hour');
			ELSE
				claim := idem.claim(keys, name, CASE WHEN random() < 0.1 THEN jsonb '1' END,
									CASE WHEN random() < 0.5 THEN interval '1 hour' ELSE '1 microsecond' END, random() < 0.7);
				tokens := tokens || jsonb_strip_nulls(jsonb_build_object(name, claim.token));
				answer := concat_ws(' ', claim.outcome, claim.attempt, claim.response, claim.status_code);
			END CASE;
		EXCEPTION WHEN SQLSTATE 'ID004' OR SQLSTATE 'ID005' OR SQLSTATE 'ID006' THEN
			answer := SQLSTATE;
		END;
		RETURN NEXT answer;
	END LOOP;
END $$;
SQL

is(query($node, q{SELECT idem.once('spread', 'from before')}), 'f', 'the empty shell is not taken for the table');

my @answers = split /\n/, query($node, q{SELECT answers('spread', 600)});
is_deeply(\@answers, [ split /\n/, query($node, q{SELECT answers('plain', 600)}) ], 'random calls get the same answers');
my %kinds = map { /(\w+)/ => 1 } @answers;
is(join(q{ }, sort keys %kinds), 'ID004 ID006 busy complete each execute extend mismatch new once release replay retry unknown', 'of every kind');

my $logged = session($node);
$logged->query('SET citus.log_remote_commands = on');
$logged->query(q{SELECT idem.complete('spread', 'one', token) FROM idem.claim('spread', 'one')});
my %shards = map { $_ => 1 } $logged->messages =~ /(spread_\d+)/g;
my %nodes = map { $_ => 1 } $logged->messages =~ /on server \S+:(\d+)/g;
is(keys(%shards) . q{ } . keys(%nodes), '1 1', 'a key touches one shard on one worker');
unlike($logged->messages, qr/PREPARE TRANSACTION/, 'and commits in one phase');
$logged->quit;

my ($one, $two) = (session($node), session($node));
for my $case ([ 'COMMIT', 'f' ], [ 'ROLLBACK', 't' ])
{
	$one->query("BEGIN; SELECT idem.once('spread', '$case->[0]')");
	$two->start("SELECT idem.once('spread', '$case->[0]')");
	wait_for($node, 'SELECT count(*) > 0 FROM citus_lock_waits');
	$one->query($case->[0]);
	is($two->result, $case->[1], "a second caller waits for the first one's $case->[0]");
}

$two->query(q{BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM spread});
$one->query(q{SELECT idem.once('spread', 'late')});
$two->start(q{SELECT idem.once('spread', 'late')});
$two->result;
is($two->sqlstate, '40001', 'an old snapshot does not make a key new again');
$_->quit for $one, $two;

query($node, 'TRUNCATE effects');
$node->pgbench(
	'--no-vacuum --client=6 --transactions=60 --protocol=prepared',
	0, [qr{processed: 360/360}], [qr/^$/], 'callers race without an error',
	{
		'citus_keys' => <<'SQL' });
\set k random(1, 40)
INSERT INTO effects SELECT 'once ' || :k, 1 WHERE (SELECT idem.once('spread', 'once ' || :k) FROM pg_am LIMIT 1);
SELECT idem.execute_once('spread', 'execute ' || :k, $$INSERT INTO effects VALUES ($3 ->> 0, 1)$$, params => jsonb_build_array('execute ' || :k));
INSERT INTO effects SELECT key, 1 FROM idem.once_each('spread', ARRAY(SELECT 'each ' || (:k::int + i) % 40 FROM generate_series(1, 5) i ORDER BY random())) key;
INSERT INTO effects SELECT 'claim ' || :k, 1 FROM idem.claim('spread', 'claim ' || :k) WHERE outcome = 'new';
SQL
is(query($node, 'SELECT count(*) = count(DISTINCT key), count(*) FROM effects'),
	't|' . query($node, q{SELECT count(*) FROM spread WHERE key ~ '^(once|execute|each|claim) '}), 'and each key has one effect');

query($node, <<'SQL');
CREATE TABLE visits (id int, at timestamptz) PARTITION BY RANGE (at);
CREATE TABLE visits_all PARTITION OF visits DEFAULT;
SELECT create_distributed_table('visits', 'id');
INSERT INTO visits SELECT i, now() - i % 2 * interval '2 days' - i * interval '1 s' FROM generate_series(1, 1000) i;
SELECT idem.set_ttl('visits', '1 day', 'at');
SELECT idem.create_key_table('spread', '1 millisecond');
SELECT count(*) FROM idem.once_each('spread', ARRAY(SELECT 'brief ' || i FROM generate_series(1, 250) i));
SQL
ok(wait_for($node, q{SELECT string_agg(target || ' ' || total_deleted, ', ' ORDER BY target::text) FROM idem.expiry WHERE total_deleted > 0},
		'spread 250, visits 500'), 'the coordinator deletes expired keys and rows');
is(query($node, q{SELECT count(*), count(*) FILTER (WHERE id % 2 = 0) FROM visits}), '500|500', 'and no others');
is(query($_, 'SELECT count(*) FROM idem.expiry'), 0, 'a worker has no policy') for @workers;

query($node, q{SELECT idem.drop_ttl('visits'); UPDATE visits SET at = '2020-01-01'});
query($workers[0], q{SELECT idem.set_ttl('visits', '1 day', 'at')});
ok(wait_for($workers[0], q{SELECT last_error LIKE '%coordinator%' FROM idem.expiry}), 'a policy that is set on a worker says where it belongs');
is(query($node, 'SELECT count(*) FROM visits'), 500, 'and deletes nothing');

done_testing();
