/*
 * write.h
 *		Two ways to write changes.
 */
#ifndef IDEM_WRITE_H
#define IDEM_WRITE_H

#include "load/changes.h"

/* write_sql.c: any table.  Returns how many changes did not happen. */
extern int64 idem_write_sql(IdemLoad *load, IdemChanges *changes, Tuplestorestate *inserts);
extern Tuplestorestate *idem_spool_inserts(IdemChanges *changes);

/* write_bulk.c: inserts into a table that has nothing for the executor to do but store them. */
extern bool idem_can_write_bulk(const IdemLoad *load);
extern void idem_write_bulk(const IdemLoad *load, IdemChanges *changes);

#endif
