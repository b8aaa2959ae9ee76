# A Citus cluster for the tests in this directory: a coordinator and two workers
# that listen on Unix sockets only.
#
#	my ($coordinator, @workers) = start_cluster(setting => 'value');
package CitusTest;

use strict;
use warnings;

use Exporter qw(import);
use IdemTest;

## no critic (ProhibitAutomaticExportation)
our @EXPORT = qw(start_cluster counts row_versions);
## use critic

sub start_cluster
{
	my (%settings) = @_;
	my @nodes = map {
		start_node(
			$_,
			create_extension => 0,
			settings => {
				shared_preload_libraries => 'citus',
				listen_addresses => q{},
				max_connections => 100,
				max_prepared_transactions => 200,
				max_worker_processes => 16,
				shared_buffers => '64MB',
				jit => 'off',
				'citus.enable_statistics_collection' => 'off',
				'citus.node_conninfo' => 'sslmode=disable',
				'citus.shard_count' => 4,
				%settings
			})
	} qw(coordinator worker1 worker2);
	my ($coordinator, @workers) = @nodes;

	for my $node (@nodes)
	{
		$node->append_conf('postgresql.conf', sprintf "citus.local_hostname = '%s'", $node->host);
		$node->reload;
		query($node, 'CREATE EXTENSION citus');
	}
	query($coordinator, sprintf "SELECT citus_set_coordinator_host('%s', %d)", $coordinator->host, $coordinator->port);
	query($coordinator, sprintf "SELECT citus_add_node('%s', %d)", $_->host, $_->port) for @workers;
	query($coordinator, 'CREATE EXTENSION idem');
	return @nodes;
}

# counts(RESULT): those of a load, as inserted/updated/deleted/unchanged.
sub counts
{
	my ($result) = @_;

	return join '/', map { $result =~ /"$_": (\d+)/ ? $1 : "[$result]" } qw(inserted updated deleted unchanged);
}

# row_versions(COORDINATOR, TABLE): a text that changes when a row of any shard is written or locked.
sub row_versions
{
	my ($coordinator, $table) = @_;

	return query($coordinator, <<"SQL");
SELECT string_agg(result, ',' ORDER BY shardid, nodeport) FROM run_command_on_placements('$table',
	'SELECT md5(coalesce(string_agg(concat(ctid, xmin, '' '', xmax), '','' ORDER BY tableoid, ctid), '''')) FROM %s')
HAVING bool_and(success)
SQL
}

1;
