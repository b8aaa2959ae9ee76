/*
 * relation.c
 *		Questions about a user's table.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/relation.h"
#include "access/table.h"
#include "access/tableam.h"
#include "catalog/objectaddress.h"
#include "catalog/partition.h"
#include "foreign/foreign.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "core/compat.h"
#include "core/relation.h"

/* A regclass can be any number, and its table may be dropped while we wait for the lock. */
static void
report_missing(Oid relid)
{
	ereport(ERROR,
			(errcode(ERRCODE_UNDEFINED_TABLE),
			 errmsg("relation with OID %u does not exist", relid)));
}

/* Opens and locks a relation of any kind. */
Relation
idem_open_relation(Oid relid, LOCKMODE lockmode)
{
	Relation rel = try_relation_open(relid, lockmode);

	if (rel == NULL)
		report_missing(relid);
	if (RELATION_IS_OTHER_TEMP(rel))
		ereport(ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("\"%s\" is a temporary table of another connection", RelationGetRelationName(rel))));
	return rel;
}

/* The name that finds this relation under any search_path. */
char *
idem_qualified_name(Oid relid)
{
	char *name = get_rel_name(relid);

	if (name == NULL)
		report_missing(relid);
	return quote_qualified_identifier(get_namespace_name(get_rel_namespace(relid)), name);
}

/* Is a table a partition of another, at any depth? */
bool
idem_is_partition_of(Oid relid, Oid ancestor)
{
	return get_rel_relispartition(relid) && list_member_oid(get_partition_ancestors(relid), ancestor);
}

/* May other tables inherit from this one?  Partitions do not count, since its unique indexes span them. */
bool
idem_may_have_children(Relation rel)
{
	return rel->rd_rel->relkind != RELKIND_PARTITIONED_TABLE && rel->rd_rel->relhassubclass;
}

/* Citus lists all its tables, reference and managed local ones too, in pg_dist_partition. */
bool
idem_is_distributed(Oid relid)
{
	Oid catalog_id = get_relname_relid("pg_dist_partition", PG_CATALOG_NAMESPACE);
	Oid index_id;
	Relation catalog;
	ScanKeyData key;
	SysScanDesc scan;
	bool found;

	if (!OidIsValid(catalog_id))
		return false;

	index_id = get_relname_relid("pg_dist_partition_logical_relid_index", PG_CATALOG_NAMESPACE);
	catalog = table_open(catalog_id, AccessShareLock);
	ScanKeyInit(&key, get_attnum(catalog_id, "logicalrelid"), BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(relid));
	scan = systable_beginscan(catalog, index_id, OidIsValid(index_id), NULL, 1, &key);
	found = HeapTupleIsValid(systable_getnext(scan));
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return found;
}

/* May this table's storage be read and written directly? */
bool
idem_rows_are_local(Relation rel)
{
	return rel->rd_rel->relkind == RELKIND_RELATION && rel->rd_tableam == GetHeapamTableAmRoutine() &&
		   !idem_is_distributed(RelationGetRelid(rel));
}

/* The ownership check of DDL. */
void
idem_require_owner(Oid relid)
{
	char *name = get_rel_name(relid);

	if (name == NULL)
		report_missing(relid);
	if (!idem_owns_relation(relid, GetUserId()))
		aclcheck_error(ACLCHECK_NOT_OWNER, get_relkind_objtype(get_rel_relkind(relid)), name);
}

/* Has the table a foreign key to itself? */
bool
idem_references_itself(Relation table)
{
	ListCell *cell;

	foreach(cell, RelationGetFKeyList(table))
	{
		if (lfirst_node(ForeignKeyCacheInfo, cell)->confrelid == RelationGetRelid(table))
			return true;
	}
	return false;
}

/* Is this a foreign table of postgres_fdw, the one wrapper that is known to have a ctid? */
bool
idem_is_postgres_fdw(Oid relid)
{
	ForeignServer *server;
	const char *handler;

	if (get_rel_relkind(relid) != RELKIND_FOREIGN_TABLE)
		return false;

	server = GetForeignServer(GetForeignTable(relid)->serverid);
	handler = get_func_name(GetForeignDataWrapper(server->fdwid)->fdwhandler);
	return handler != NULL && strcmp(handler, "postgres_fdw_handler") == 0;
}
