/*
 * compat.h
 *		Differences between PostgreSQL 14 and 18 in direct table access.
 */
#ifndef IDEM_KEYS_COMPAT_H
#define IDEM_KEYS_COMPAT_H

#include "core/compat.h"

/* What table_tuple_update says about indexes.  Zero means that none needs an entry. */
#if PG_VERSION_NUM < 160000
#define IdemUpdateIndexes bool
#else
#define IdemUpdateIndexes TU_UpdateIndexes
#endif

#if PG_VERSION_NUM < 180000
#define idem_key_beginscan(heap, index, snapshot, nkeys) index_beginscan(heap, index, snapshot, nkeys, 0)
#else
#define idem_key_beginscan(heap, index, snapshot, nkeys) index_beginscan(heap, index, snapshot, NULL, nkeys, 0)
#endif

#endif
