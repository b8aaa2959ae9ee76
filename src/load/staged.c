/*
 * staged.c
 *		Loads in plain SQL, for tables whose rows live elsewhere.
 */
#include "postgres.h"

#include "load/staged.h"

void
idem_staged_replace(IdemLoad *load)
{
	ereport(ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			 errmsg("the rows of \"%s\" are not all in heap tables of this server", load->name)));
}

void
idem_staged_upsert(IdemLoad *load)
{
	idem_staged_replace(load);
}
