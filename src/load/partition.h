/*
 * partition.h
 *		Making the partitions that a slice lacks.
 */
#ifndef IDEM_PARTITION_H
#define IDEM_PARTITION_H

#include "load/load.h"

/* For a locked slice of any kind, before its rows are written. */
extern void idem_partitions_ensure(IdemLoad *load);

#endif
