/*
 * trial.c
 *		Calling a function in a subtransaction.
 *
 * The function runs in the caller's memory context, so what it allocates
 * outlives a rollback.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/resowner.h"

#include "verify/trial.h"

/* Is this a cancel, a conflict or a fault of the server, which says nothing about the SQL at hand? */
static bool
is_circumstantial(int sqlstate)
{
	switch (ERRCODE_TO_CATEGORY(sqlstate))
	{
		case ERRCODE_CONNECTION_EXCEPTION:
		case ERRCODE_TRANSACTION_ROLLBACK:
		case ERRCODE_INSUFFICIENT_RESOURCES:
		case ERRCODE_OPERATOR_INTERVENTION:
		case ERRCODE_SYSTEM_ERROR:
		case ERRCODE_INTERNAL_ERROR:
			return true;
		default:
			return sqlstate == ERRCODE_LOCK_NOT_AVAILABLE;
	}
}

/* Runs a trial.  Circumstantial errors are raised, not returned. */
static ErrorData *
run_trial(IdemTrial trial, void *arg, bool keep)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	ErrorData *volatile error = NULL;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(context);
	PG_TRY();
	{
		trial(arg);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
	}
	PG_END_TRY();

	if (keep && error == NULL)
		ReleaseCurrentSubTransaction();
	else
		RollbackAndReleaseCurrentSubTransaction();
	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;

	if (error != NULL && is_circumstantial(error->sqlerrcode))
		ReThrowError(error);
	return error;
}

/* Keeps what a successful trial did. */
ErrorData *
idem_try(IdemTrial trial, void *arg)
{
	return run_trial(trial, arg, true);
}

/* Keeps nothing. */
ErrorData *
idem_try_and_undo(IdemTrial trial, void *arg)
{
	return run_trial(trial, arg, false);
}
