/*
 * scheduler.c
 *		The launcher's main loop.
 */
#include "postgres.h"

#include "fmgr.h"

extern PGDLLEXPORT void idem_launcher_main(Datum arg);

void
idem_launcher_main(Datum arg)
{
}
