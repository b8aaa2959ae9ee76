/*
 * settings.h
 *		idem's configuration parameters.
 */
#ifndef IDEM_SETTINGS_H
#define IDEM_SETTINGS_H

extern bool idem_expiry_enabled;
extern int idem_expiry_interval; /* milliseconds */
extern int idem_expiry_batch_size;
extern int idem_expiry_rate_limit; /* rows a second; 0 for none */
extern int idem_history_ttl;	   /* seconds; -1 for ever */

extern void idem_define_settings(void);

#endif
