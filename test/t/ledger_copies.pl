# The ledger on a standby, after its promotion, and after a dump and restore.
use strict;
use warnings;

use IdemTest;
use Test::More;

my $primary = start_node('primary', allows_streaming => 1);

query(
	$primary, q{
	CREATE ROLE regress_kept;
	CREATE ROLE regress_lost;
	CREATE ROLE regress_backup LOGIN IN ROLE pg_read_all_data;
	GRANT USAGE ON SCHEMA idem TO PUBLIC;
	SELECT idem.define_pipeline('p', 'year', '2020', backoff => '0', owner => 'regress_kept');
	SELECT idem.define_pipeline('orphan', owner => 'regress_lost');
	SELECT idem.run('p', '2020', 'SELECT 1')});
my $token = query($primary, q{SELECT idem.begin_run('p', '2021')});
is(sqlstate($primary, q{SELECT idem.run('p', '2022', 'SELECT 1 / 0')}), '22012', 'a run fails');

$primary->backup('base');
my $standby = new_node('standby');
$standby->init_from_backup($primary, 'base', has_streaming => 1);
$standby->start;

my $open = session($primary);
$open->query(q{BEGIN; SELECT idem.run('p', '2023', 'SELECT 1')});
my $statuses = q{SELECT string_agg(status, ' ' ORDER BY partition_key) FROM idem.ledger WHERE partition_key <= '2024'};
ok(wait_for($standby, $statuses, 'ok running error running pending'), 'a standby sees every status');
like(query($standby, q{SELECT idem.calendar('p', '2020', '2024')}), qr/^2020s #>X>\.$/m, 'and draws them');
is(query($standby, q{SELECT idem.is_done('p', '2020'), min(partition_key) FROM idem.worklist('p')}),
	't|2022', 'and answers sensors');
is(sqlstate($standby, q{SELECT idem.run('p', '2024', 'SELECT 1')}), '25006', 'but runs nothing');

$primary->stop('immediate');
$open->kill_client;
$standby->promote;
is(query($standby, $statuses), 'ok running error error pending', 'after promotion the open run has failed');

my $dump = $standby->basedir . '/dump';
$standby->command_ok([ 'pg_dump', '-Fc', '-U', 'regress_backup', '-f', $dump, 'postgres' ], 'dump');
query($standby, 'DROP ROLE regress_lost; CREATE DATABASE restored');
$standby->command_ok([ 'pg_restore', '-j2', '--exit-on-error', '-d', 'restored', $dump ], 'restore without one owner');

my $views = join ';', map { "SELECT * FROM idem.$_ ORDER BY 1, 2, 3" } qw(ledger attempts status);
is(query($standby, $views, 'restored'), query($standby, $views), 'the views are restored');
is(sqlstate($standby, q{SET ROLE regress_kept; SELECT idem.define_pipeline('orphan')}, 'restored'),
	'42501', 'a pipeline without its owner is not up for grabs');

for my $database (qw(postgres restored))
{
	my $resume = qq{SET ROLE regress_kept;
		SELECT idem.finish_run($token), idem.is_done('p', '2021'), idem.run('p', '2023', 'SELECT 1')->'attempt',
			idem.begin_run('p', '2022') > $token + 2};
	is(query($standby, $resume, $database), '|t|2|t', "$database: the lease holds, and attempts and tokens count on");
}

done_testing();
