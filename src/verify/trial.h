/*
 * trial.h
 *		Calling a function in a subtransaction.
 */
#ifndef IDEM_TRIAL_H
#define IDEM_TRIAL_H

typedef void (*IdemTrial)(void *arg);

/* Keeps the effects, or undoes them and returns the error. */
extern ErrorData *idem_try(IdemTrial trial, void *arg);

/* Undoes the effects in any case. */
extern ErrorData *idem_try_and_undo(IdemTrial trial, void *arg);

#endif
