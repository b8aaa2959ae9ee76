/*
 * compat.h
 *		Differences between PostgreSQL versions that only expiry meets.
 */
#ifndef IDEM_EXPIRY_COMPAT_H
#define IDEM_EXPIRY_COMPAT_H

#include "core/compat.h"

#if PG_VERSION_NUM < 180000
#define ATTRIBUTE_GENERATED_VIRTUAL 'v'
#define idem_index_beginscan(heap, index, snapshot, nkeys) index_beginscan(heap, index, snapshot, nkeys, 0)
#else
#define idem_index_beginscan(heap, index, snapshot, nkeys) index_beginscan(heap, index, snapshot, NULL, nkeys, 0)
#endif

#endif
