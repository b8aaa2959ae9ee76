/*
 * meaning.c
 *		Telling whether a query still means what it did, so that its plan may be reused.
 *
 * The plan cache does not notice a new table that hides another, nor a literal
 * such as 'now' or one that is read by a setting.  Where either may be the
 * case, we analyse the query again and compare, which is cheaper than planning.
 */
#include "postgres.h"

#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "core/meaning.h"
#include "core/user_sql.h"

/* Rises whenever a name may have come to stand for something else.  Zero until we watch. */
static uint64 name_changes;

/* Syscache callback. */
static void
note_name_change(Datum arg, int cache, uint32 hash)
{
	name_changes++;
}

/* Starts counting. */
static void
watch_names(void)
{
	static const int caches[] = {RELNAMENSP, TYPENAMENSP, PROCNAMEARGSNSP, COLLNAMEENCNSP};

	name_changes = 1;
	for (int i = 0; i < (int) lengthof(caches); i++)
		CacheRegisterSyscacheCallback(caches[i], note_name_change, (Datum) 0);
}

/* Is there a literal whose value does not follow from its text alone? */
static bool
has_unstable_literal(Node *node, void *context) /* NOLINT(misc-no-recursion): the walkers check the depth */
{
	if (node == NULL)
		return false;
	if (IsA(node, Const) && castNode(Const, node)->location >= 0 && !castNode(Const, node)->constisnull)
	{
		Oid input;
		Oid parameter;

		getTypeInputInfo(castNode(Const, node)->consttype, &input, &parameter);
		return func_volatile(input) != PROVOLATILE_IMMUTABLE;
	}
	if (IsA(node, Query))
		return query_tree_walker(castNode(Query, node), has_unstable_literal, context, 0);
	return expression_tree_walker(node, has_unstable_literal, context);
}

/* Does a query name a partial index for ON CONFLICT?  The planner needs constants to match its condition. */
static bool
infers_partial_index(const Query *query)
{
	ListCell *cell;

	foreach(cell, query->cteList)
	{
		const Query *part = castNode(Query, lfirst_node(CommonTableExpr, cell)->ctequery);

		if (part->onConflict != NULL && part->onConflict->arbiterWhere != NULL)
			return true;
	}
	return query->onConflict != NULL && query->onConflict->arbiterWhere != NULL;
}

/*
 * Would one plan, with parameters, do what planning afresh does?  Ask before
 * each execution until it is false.  The first call keeps the query in "context".
 */
bool
idem_meaning_holds(IdemMeaning *meaning, const char *statement, MemoryContext context)
{
	static const IdemParams any_period = {.bound_type = TIMESTAMPTZOID};
	uint64 changes_before;
	Query *query;

	if (name_changes == 0)
		watch_names();
	if (meaning->name_changes == name_changes && !meaning->has_unstable_literal)
		return true;

	changes_before = name_changes;
	query = idem_analyze_user_sql(statement, &any_period);
	if (query->commandType == CMD_UTILITY || infers_partial_index(query))
		return false;
	if (meaning->query == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(context);

		meaning->has_unstable_literal = has_unstable_literal((Node *) query, NULL);
		meaning->query = copyObject(query);
		MemoryContextSwitchTo(caller);
	}
	if (!equal(query, meaning->query))
		return false;
	meaning->name_changes = changes_before;
	return true;
}
