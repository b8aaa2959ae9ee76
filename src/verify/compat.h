/*
 * compat.h
 *		What lint needs of MERGE, which PostgreSQL 14 lacks.
 */
#ifndef IDEM_VERIFY_COMPAT_H
#define IDEM_VERIFY_COMPAT_H

#include "nodes/parsenodes.h"

#if PG_VERSION_NUM < 150000
typedef struct MergeAction
{
	CmdType commandType;
	Node *qual;
	List *targetList;
} MergeAction;

#define idem_merge_actions(query) NIL
#else
#define idem_merge_actions(query) ((query)->mergeActionList)
#endif

#endif
