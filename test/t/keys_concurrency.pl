# Many clients on few keys: each key's effect happens exactly once, on both paths.
use strict;
use warnings;

use IdemTest;
use Test::More;

my $node = start_node('main', settings => { 'idem.expiry_interval' => '100ms' });

query($node, <<'SQL');
CREATE TABLE effects (key text, token bigint);
CREATE SEQUENCE tick;

-- Clients walk through the keys together, so that they meet on each.
CREATE FUNCTION next_key() RETURNS int LANGUAGE sql RETURN nextval('tick') / 6;

CREATE PROCEDURE consume() LANGUAGE plpgsql AS $$
DECLARE
    n int := next_key();
    dice float8 := random();
BEGIN
    IF dice < 0.4 THEN
        INSERT INTO effects SELECT n WHERE idem.once('keys', n::text);
    ELSIF dice < 0.7 THEN
        PERFORM idem.execute_once('keys', n::text, 'INSERT INTO effects VALUES ($3::text)', params => to_jsonb(n));
    ELSE
        INSERT INTO effects
        SELECT idem.once_each('keys', ARRAY(SELECT g::text FROM generate_series(n - 40, n + 1) g ORDER BY random()));
    END IF;
    IF random() < 0.2 THEN
        RAISE SQLSTATE '40001';
    END IF;
EXCEPTION WHEN serialization_failure THEN
END $$;

-- Leases run out at once, so takeovers race with completions.
CREATE PROCEDURE handle() LANGUAGE plpgsql AS $$
DECLARE
    key text := next_key();
    token bigint := (idem.claim('keys', key, lease => '1 microsecond')).token;
BEGIN
    COMMIT;
    IF token IS NOT NULL THEN
        BEGIN
            PERFORM idem.extend('keys', key, token, '1 microsecond');
            IF random() < 0.3 THEN
                PERFORM idem.release('keys', key, token);
            ELSE
                PERFORM idem.complete('keys', key, token, token::text);
                INSERT INTO effects VALUES (key, token);
            END IF;
        EXCEPTION WHEN SQLSTATE 'ID004' THEN
        END;
    END IF;
END $$;

-- Keys expire all the time, and each win records the life that it began.
CREATE TABLE lives (key text, expires_at timestamptz);
CREATE PROCEDURE renew() LANGUAGE plpgsql AS $$
DECLARE
    k text := floor(random() * 3);
BEGIN
    IF idem.once('keys', k) THEN
        INSERT INTO lives SELECT key, expires_at FROM keys WHERE key = k;
    END IF;
END $$;

-- A holder is never fenced by mistake while its row is being updated.
CREATE PROCEDURE beat() LANGUAGE plpgsql AS $$
BEGIN
    PERFORM idem.extend('keys', key, token, '2 hours') FROM effects;
END $$;
SQL

sub storm
{
	my ($name, $script) = @_;

	$node->pgbench('--no-vacuum --client=6 --jobs=2 --transactions=200',
		0, [qr{processed: 1200/1200}], [qr{^$}], $name, { $name =~ s/\W+/_/gr => $script });
	return;
}

for my $path ('direct', 'SQL')
{
	my $afresh = sub {
		my ($ttl) = @_;

		query($node, "DROP TABLE IF EXISTS keys; TRUNCATE effects, lives; SELECT idem.create_key_table('keys', '$ttl')");
		query($node, 'ALTER TABLE keys ADD CHECK (true)') if $path eq 'SQL';
	};
	my $tally = q{SELECT count(*) > 50, count(*) = count(DISTINCT key), count(*) FILTER (WHERE e IS NULL OR k IS NULL)
		FROM (SELECT key, 1 AS e FROM effects) e FULL JOIN (SELECT key, 1 AS k FROM keys WHERE completed) k USING (key)};

	for my $isolation ('read committed', 'repeatable read')
	{
		$afresh->('1 hour');
		storm("$path path, $isolation", "BEGIN ISOLATION LEVEL $isolation;\nCALL consume();\nCOMMIT;");
		is(query($node, $tally), 't|t|0', "$path path, $isolation: one effect a key");
	}

	$afresh->('1 hour');
	storm("$path path, claims", 'CALL handle()');
	is(query($node, $tally), 't|t|0', "$path path: one completion a key");
	is(query($node, 'SELECT bool_and(response = e.token::text), max(attempt) > 1 FROM effects e JOIN keys USING (key)'),
		't|t', "$path path: the response is the winner's");

	$afresh->('2 milliseconds');
	storm("$path path, renewals", 'CALL renew()');
	is( query(
			$node, q{SELECT count(gap) > 0, min(gap) >= '2 milliseconds'
			FROM (SELECT expires_at - lag(expires_at) OVER (PARTITION BY key ORDER BY expires_at) AS gap FROM lives) gaps}),
		't|t',
		"$path path: the lives of a key do not overlap");

	$afresh->('1 hour');
	query($node, q{INSERT INTO effects SELECT 'k', token FROM idem.claim('keys', 'k')});
	storm("$path path, heartbeats", 'CALL beat()');
}

# Long keys come and go, so that pages split and are deleted under the searches for the keys that stay.
query($node, <<'SQL');
DROP TABLE keys;
SELECT idem.create_key_table('keys');
CREATE FUNCTION long_key(n bigint) RETURNS text LANGUAGE sql
    RETURN (SELECT string_agg(md5(n || '.' || i), '') FROM generate_series(1, 15) i);
CREATE TABLE staying AS SELECT long_key(-n) AS key FROM generate_series(1, 40) n;
SELECT count(idem.once('keys', key)) FROM staying;
SQL
storm('searches among splits and deletions', <<'SCRIPT');
\if :client_id = 0
DELETE FROM keys WHERE key NOT IN (TABLE staying);
VACUUM (INDEX_CLEANUP on, TRUNCATE off) keys;
\elif :client_id < 3
SELECT 1 / bool_and(idem.once('keys', long_key(nextval('tick'))))::int FROM generate_series(1, 30);
\else
SELECT 1 / (NOT bool_or(idem.once('keys', key)) AND pg_current_xact_id_if_assigned() IS NULL)::int
FROM staying, generate_series(1, 10);
\endif
SCRIPT

# Indexes come and go under a connection that has used the table directly.
query($node, q{DROP TABLE keys; SELECT idem.create_key_table('keys')});
my ($user, $admin) = (session($node), session($node));
my $round = 0;
for my $change (
	'CREATE INDEX CONCURRENTLY extra ON keys (attempt)',
	'DROP INDEX CONCURRENTLY extra',
	'REINDEX TABLE CONCURRENTLY keys',
	'DROP INDEX CONCURRENTLY keys_expires_at_idx',
	'CREATE INDEX CONCURRENTLY ON keys (expires_at)')
{
	my $once = sub { return "SELECT idem.once('keys', 'k" . ++$round . q{');} };

	$user->query('BEGIN;' . $once->());
	$admin->start($change);
	$admin->wait_until_blocked;
	$user->query($once->() . 'COMMIT;' . join q{}, map { $once->() } 1 .. 20);
	$admin->result;
	$user->query($once->());
	is($admin->sqlstate, '00000', $change);
	is( query(
			$node, q{SET enable_seqscan = off;
			SELECT (SELECT count(*) FROM keys WHERE key > ''), (SELECT count(*) FROM keys WHERE expires_at > now()),
			       (SELECT count(*) FROM keys WHERE attempt = 1)}),
		"$round|$round|$round",
		'... and every index has every key');
}

done_testing();
