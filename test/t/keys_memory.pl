# Calls do not grow a connection's memory, even within one statement.
use strict;
use warnings;

use IdemTest;
use Test::More;

my $node = start_node('main', settings => { jit => 'off' });

query($node, <<'SQL');
SELECT idem.create_key_table('direct');
CREATE TABLE via_sql (LIKE direct INCLUDING ALL, CHECK (true));
CREATE FUNCTION used() RETURNS numeric LANGUAGE sql AS 'SELECT sum(used_bytes) FROM pg_backend_memory_contexts';
SQL

# Compares memory after a tenth of the calls and after the last.  The first sample warms up used().
sub check_growth
{
	my ($calls, $expression) = @_;
	my $tenth = $calls / 10;
	my $growth = query(
		$node, qq{SELECT samples[3] - samples[2] FROM (
			SELECT array_agg(used()) FILTER (WHERE g IN (1, $tenth, $calls)) AS samples
			FROM (SELECT generate_series(1, $calls) AS g) s WHERE ($expression)::text IS DISTINCT FROM 'never') t});

	cmp_ok($growth, '<', 16_384, "$calls times $expression");
	return;
}

check_growth(1_000_000, q{idem.once('direct', (g % 50000)::text)});
check_growth(20_000,    q{idem.fingerprint(g, ARRAY[g / 3.0], ROW(now(), '{"a": [1]}'::json), 0.1::float8)});
check_growth(10_000,    q{idem.once('via_sql', (g % 5000)::text)});
for my $keys ('direct', 'via_sql')
{
	my $key = q{'k' || g % 5000};

	check_growth(10_000, "(idem.claim('$keys', $key, to_jsonb(1), '1 hour')).outcome");
	check_growth(5_000,  "idem.extend('$keys', $key, (SELECT token FROM $keys WHERE key = $key), '2 hours')");
	check_growth(5_000,  "idem.complete('$keys', $key, (SELECT token FROM $keys WHERE key = $key), 'body')");
	check_growth(10_000, "idem.execute_once('$keys', $key, 'SELECT', '1')");
	check_growth(5_000,  "ARRAY(SELECT idem.once_each('$keys', ARRAY['batch' || g, 'batch1']))");
}

done_testing();
