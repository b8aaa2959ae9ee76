/*
 * partition.c
 *		Making the partitions that a slice lacks.
 */
#include "postgres.h"

#include "load/partition.h"

void
idem_partitions_ensure(IdemLoad *load)
{
}
