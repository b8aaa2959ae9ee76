/*
 * errors.h
 *		idem's SQLSTATEs and size limits.  Both are public and never change.
 */
#ifndef IDEM_ERRORS_H
#define IDEM_ERRORS_H

#define ERRCODE_IDEM_OUTSIDE_SLICE MAKE_SQLSTATE('I', 'D', '0', '0', '1')
#define ERRCODE_IDEM_EMPTY_SOURCE MAKE_SQLSTATE('I', 'D', '0', '0', '2')
#define ERRCODE_IDEM_CHECK_FAILED MAKE_SQLSTATE('I', 'D', '0', '0', '3')
#define ERRCODE_IDEM_FENCED MAKE_SQLSTATE('I', 'D', '0', '0', '4')
#define ERRCODE_IDEM_MISMATCH MAKE_SQLSTATE('I', 'D', '0', '0', '5')
#define ERRCODE_IDEM_BUSY MAKE_SQLSTATE('I', 'D', '0', '0', '6')
#define ERRCODE_IDEM_SEQUENCE_GAP MAKE_SQLSTATE('I', 'D', '0', '0', '7')
#define ERRCODE_IDEM_AMBIGUOUS_DUPLICATES MAKE_SQLSTATE('I', 'D', '0', '0', '8')

#define IDEM_MAX_KEY_BYTES 1024
#define IDEM_MAX_PARTITION_KEY_BYTES 2048
#define IDEM_MAX_NAME_BYTES 256
#define IDEM_MAX_RESULT_BYTES ((Size) 16 * 1024 * 1024)
#define IDEM_MAX_SLICES 10000
#define IDEM_MAX_PERIODS 1000000

#endif
