/*
 * written.h
 *		Which tables the transaction has written, and whether verify can compare them.
 */
#ifndef IDEM_WRITTEN_H
#define IDEM_WRITTEN_H

#include "nodes/pg_list.h"

/* Two lists of OIDs, with none in both.  They include other kinds of relation, and dropped ones. */
typedef struct IdemWritten
{
	List *in_place; /* only rows have changed */
	List *whole;	/* the storage, the columns or the name may have changed too */
} IdemWritten;

extern IdemWritten idem_written_relations(void);
extern bool idem_is_compared(Oid relid);
extern void idem_require_local(Oid relid);
extern void idem_require_comparable(Oid relid);

#endif
