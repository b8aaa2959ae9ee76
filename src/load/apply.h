/*
 * apply.h
 *		Bringing the stored rows into line with a source that has been read.
 */
#ifndef IDEM_APPLY_H
#define IDEM_APPLY_H

#include "load/diff.h"

/*
 * "where" selects at least the stored rows that matter, and "exactly_where"
 * no others; it is for when they must be locked.  Sets the load's counts.
 */
extern void idem_apply(IdemLoad *load, IdemDiff *diff, const char *where, const char *exactly_where);

#endif
