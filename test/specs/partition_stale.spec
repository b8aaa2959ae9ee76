# A load that is reading the list of partitions while another commits a new one
# must not attach a second with the same bounds.
#
# A lock on pg_class stops the reader in the middle of the list, at a partition
# that it has not met before.

setup
{
	CREATE TABLE tens (n int) PARTITION BY RANGE (n);
	CREATE TABLE tens_first PARTITION OF tens FOR VALUES FROM (0) TO (10);
}

teardown
{
	DROP TABLE tens;
}

session maker
step make_20	{ SELECT idem.replace_partition('tens', '20', 'SELECT $1 AS n') -> 'inserted' AS inserted; }
step make_30	{ BEGIN; SELECT idem.replace_partition('tens', '30', 'SELECT $1 AS n') -> 'inserted' AS inserted; }
step commit		{ COMMIT; }

session reader
step warm		{ SELECT idem.replace_partition('tens', '10', 'SELECT $1 AS n') -> 'inserted' AS inserted; }
step open		{ SELECT count(*) FROM ONLY tens; }
step load_31	{ SELECT idem.replace_partition('tens', '31', 'SELECT $1 AS n') -> 'inserted' AS inserted; }

session gate
step close		{ BEGIN; LOCK pg_class; }
step release	{ COMMIT; }
step show		{ SELECT pg_get_expr(relpartbound, oid) AS bounds FROM pg_partition_tree('tens') JOIN pg_class ON oid = relid WHERE isleaf ORDER BY 1;
				  SELECT n FROM tens ORDER BY 1; }

permutation warm make_20 open make_30 close load_31 commit release show
