/*
 * delete.h
 *		Deleting a batch of expired rows, as DELETE on the target would.
 *
 * The caller has become the target's owner.  All return the rows deleted.
 */
#ifndef IDEM_DELETE_H
#define IDEM_DELETE_H

#include "storage/itemptr.h"

#include "expiry/leaf.h"

extern void idem_check_may_delete(const IdemLeaf *leaf);

/* For a heap: these rows, which are in physical order, unless they are locked or have changed. */
extern int64 idem_delete_rows(const IdemLeaf *leaf, ItemPointer tids, int count);

/* For any table: about "limit" rows, after passing over "skip".  Fewer are "found" only at the end. */
extern int64 idem_delete_by_query(const IdemLeaf *leaf, int64 skip, int limit, int64 *found);

#endif
