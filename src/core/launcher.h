/*
 * launcher.h
 *		Starting background expiry on first use.
 */
#ifndef IDEM_LAUNCHER_H
#define IDEM_LAUNCHER_H

/* Call on each use of a key table, TTL or pipeline.  Cheap, and never raises. */
extern void idem_launcher_notify(void);

#endif
