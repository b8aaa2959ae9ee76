/*
 * tally.h
 *		Counting the rows that differ between two states of some tables.
 */
#ifndef IDEM_TALLY_H
#define IDEM_TALLY_H

#include "nodes/pg_list.h"
#include "utils/snapshot.h"

typedef enum IdemState
{
	IDEM_STATE_BEFORE = -1,
	IDEM_STATE_AFTER = 1
} IdemState;

/* A table, with all its partitions. */
typedef struct IdemTableChange
{
	char *qualified_name;
	char *name; /* as regclass shows it */
	int64 added;
	int64 removed;
} IdemTableChange;

typedef struct IdemTally IdemTally;

/* A tally outlives the rollback of subtransactions that start after it. */
extern IdemTally *idem_tally_begin(void);
extern void idem_tally_rows(IdemTally *tally, Oid relid, IdemState state, Snapshot snapshot, Snapshot except);
extern List *idem_tally_end(IdemTally *tally);

#endif
