/*
 * lint.h
 *		Finding what makes a script unsafe to run again, without running it.
 */
#ifndef IDEM_LINT_H
#define IDEM_LINT_H

#include "nodes/parsenodes.h"
#include "utils/jsonb.h"

typedef struct IdemFinding
{
	const char *rule;
	const char *message;
} IdemFinding;

/* What is known of a script so far. */
typedef struct IdemLint
{
	Jsonb *params;
	bool may_lack_objects; /* the script may have made objects that lint cannot see */
	List *findings;
	List *targets;			 /* OIDs of the tables that its statements write */
	List *cleared;			 /* of those it has deleted from */
	List *emptied;			 /* of those it has emptied or created */
	List *dropped_at_commit; /* names of its temporary tables ON COMMIT DROP */
	List *emptied_at_commit; /* and ON COMMIT DELETE ROWS */
} IdemLint;

/* lint.c */
extern void idem_lint_run(IdemLint *lint, const char *sql);
extern void idem_lint_script(IdemLint *lint, const char *name, const char *sql);
extern void idem_lint_report(IdemLint *lint, const char *rule, const char *message);
extern Query *idem_view_query(Oid relid);
extern bool idem_is_own_function(Oid function, const char *const *names);

/* lint_reads.c: clock, random and unordered_limit */
extern void idem_lint_reads(IdemLint *lint, Node *tree, const char *statement);
extern bool idem_reads_clock(Node *expression);

/* lint_writes.c: blind_insert, accumulating_update and clock_default */
extern void idem_lint_writes(IdemLint *lint, Query *query);
extern void idem_lint_append(IdemLint *lint, const char *command, Oid relid);

/* stand_in.c */
extern void idem_stand_in_for_table(IdemLint *lint, CreateStmt *create);
extern void idem_stand_in_for_query(IdemLint *lint, RangeVar *name, List *aliases, Query *query, bool starts_empty);

#endif
