/*
 * trial.h
 *		Trying the caller's SQL, where its own errors are findings.
 */
#ifndef IDEM_TRIAL_H
#define IDEM_TRIAL_H

#include "core/subtransaction.h"

/* Keeps the effects, or undoes them and returns the error. */
extern ErrorData *idem_trial(IdemStep trial, void *arg);

/* Undoes the effects in any case. */
extern ErrorData *idem_trial_undone(IdemStep trial, void *arg);

#endif
