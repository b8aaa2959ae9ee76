# Helpers for the TAP tests in test/t/, the same on PostgreSQL 14 to 18.
#
#	use strict;
#	use warnings;
#	use IdemTest;
#	use Test::More;
#
#	my $node = start_node('main', settings => { 'idem.expiry_interval' => '1s' });
#	is(query($node, 'SELECT 1'), '1', 'one');
#	is(sqlstate($node, 'SELECT 1/0'), '22012', 'division by zero');
#
#	my ($holder, $waiter) = (session($node), session($node));
#	$holder->query('BEGIN; LOCK t');
#	$waiter->start('SELECT count(*) FROM t');    # returns at once
#	$waiter->wait_until_blocked;
#	$holder->query('COMMIT');
#	is($waiter->result, '0', 'the waiter goes on');
#
#	wait_for($node, 'SELECT count(*) = 0 FROM t');
#	done_testing();
#
# A node is PostgreSQL's own test object, so restart, stop('immediate'), backup,
# pgbench, safe_psql, logfile and the rest work as documented there.  See
# IdemTest/Session.pm for sessions.
package IdemTest;

use strict;
use warnings;

use Carp qw(croak);
use Exporter qw(import);
use IdemTest::Session;
use Time::HiRes qw(sleep time);

my $old_names;

BEGIN
{
	$old_names = !grep { -f "$_/PostgreSQL/Test/Cluster.pm" } @INC;
	if   ($old_names) { require PostgresNode; }
	else              { require PostgreSQL::Test::Cluster; }
}

## no critic (ProhibitAutomaticExportation)
our @EXPORT = qw(new_node start_node query sqlstate session wait_for wait_until read_file);
## use critic

# new_node(NAME): a node without a data directory, as for init_from_backup.
sub new_node
{
	my ($name, @options) = @_;

	return $old_names
	  ? PostgresNode->get_new_node($name, @options)
	  : PostgreSQL::Test::Cluster->new($name, @options);
}

# start_node(NAME, OPTION => VALUE, ...): a running UTF8 node, with idem created
# in the database "postgres".  Options:
#
#	settings => { name => value }	for postgresql.conf
#	create_extension => 0			leave idem out
#
# Any other goes to init: allows_streaming => 1 (or 'logical'), extra => [...].
# Without allows_streaming, wal_level is minimal.  A node stays down after a
# crash unless restart_after_crash is on.
sub start_node
{
	my ($name, %options) = @_;
	my %settings = (log_statement => 'none', timezone => 'UTC', %{ delete $options{settings} // {} });
	my $create_extension = delete $options{create_extension} // 1;
	my $node = new_node($name // 'main');

	$node->init(extra => [ '--encoding=UTF8', '--locale=C' ], %options);
	for my $setting (sort keys %settings)
	{
		(my $value = $settings{$setting}) =~ s/'/''/g;
		$node->append_conf('postgresql.conf', "$setting = '$value'");
	}
	$node->start;
	query($node, 'CREATE EXTENSION idem') if $create_extension;
	return $node;
}

# query(NODE, SQL [, DATABASE]): the output, as from psql -At.  Dies on error.
sub query
{
	my ($node, $sql, $database) = @_;

	return $node->safe_psql($database // 'postgres', $sql);
}

# sqlstate(NODE, SQL [, DATABASE]): the code of the first error, or '00000'.
sub sqlstate
{
	my ($node, $sql, $database) = @_;
	my ($status, undef, $errors) =
	  $node->psql($database // 'postgres', $sql, extra_params => [ '-v', 'VERBOSITY=verbose' ]);

	return '00000' if $status == 0;
	return $errors =~ /(?:ERROR|FATAL): +(\w{5}):/ ? $1 : croak "psql failed: $errors";
}

# session(NODE [, DATABASE [, ROLE]]): a connection that stays open.
sub session
{
	my ($node, $database, $role) = @_;

	return IdemTest::Session->new($node, $database // 'postgres', $role);
}

# wait_until(WHAT, CODE): polls until CODE returns true, and returns that.  Dies
# after PG_TEST_TIMEOUT_DEFAULT seconds (60 unless set).
sub wait_until
{
	my ($what, $condition) = @_;
	my $deadline = time + IdemTest::Session::timeout();

	while (time < $deadline)
	{
		my $value = $condition->();
		return $value if $value;
		sleep 0.03;
	}
	croak "timed out waiting for $what";
}

# wait_for(NODE, SQL [, EXPECTED [, DATABASE]]): polls until the query prints
# EXPECTED ('t' unless given), and returns true.  Errors count as "not yet", so
# it also waits out a restart.  Dies on timeout, showing the last output.
sub wait_for
{
	my ($node, $sql, $expected, $database) = @_;
	my $seen = q{};
	my $matches = sub {
		my ($output, $errors) = (q{}, q{});
		my @psql = ('psql', '-XAtq', '-d', $node->connstr($database // 'postgres'), '-c', $sql);
		my $succeeded = IPC::Run::run(\@psql, \undef, \$output, \$errors);

		chomp $output;
		$seen = $output . $errors;
		return $succeeded && $output eq ($expected // 't');
	};

	return eval { wait_until($sql, $matches) } || croak "timed out waiting for $sql; last output: $seen";
}

# read_file(PATH): the whole file, such as $node->logfile.
sub read_file
{
	my ($path) = @_;

	open my $file, '<', $path or croak "could not open $path: $!";
	my $content = do { local $/ = undef; <$file> };
	close $file or croak "could not close $path: $!";
	return $content;
}

1;
