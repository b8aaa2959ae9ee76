/*
 * subtransaction.h
 *		Calling a function whose error the caller wants to look at.
 *
 * The function runs in the caller's memory context, so what it allocates, and
 * its error, outlive the rollback.  Whoever does not know what to do with an
 * error must raise it again: it may be a cancel.
 */
#ifndef IDEM_SUBTRANSACTION_H
#define IDEM_SUBTRANSACTION_H

typedef void (*IdemStep)(void *arg);

/* Keeps what the step did and returns NULL, or undoes it and returns its error. */
extern ErrorData *idem_try(IdemStep step, void *arg);

/* Likewise, but undoes it in any case. */
extern ErrorData *idem_try_and_undo(IdemStep step, void *arg);

#endif
