/*
 * keys.h
 *		Idempotency keys.
 *
 * A key table is an ordinary table with one row a key, and depends on nothing
 * of idem's.  Its ttl is the default of its column expires_at.
 *
 * Each call reads a key's row, decides, and writes on condition that the row is
 * still as it was read; if not, it starts over.  The decisions are made once,
 * in protocol.c, over two stores: store_direct.c uses the heap and its indexes,
 * and store_sql.c serves every table for which that would skip something.
 */
#ifndef IDEM_KEYS_H
#define IDEM_KEYS_H

#include "access/genam.h"
#include "datatype/timestamp.h"
#include "executor/tuptable.h"
#include "utils/jsonb.h"
#include "utils/relcache.h"
#include "utils/uuid.h"

#include "core/compat.h"

/* The columns, in the order in which create_key_table declares them. */
typedef enum IdemKeyColumn
{
	KEY_COL_KEY,
	KEY_COL_COMPLETED,
	KEY_COL_ATTEMPT,
	KEY_COL_EXPIRES_AT,
	KEY_COL_LEASE_UNTIL,
	KEY_COL_TOKEN,
	KEY_COL_REQUEST,
	KEY_COL_STATUS_CODE,
	KEY_COL_RESPONSE,
	KEY_NCOLUMNS
} IdemKeyColumn;

/* These stand for NULL in an IdemKeyRow. */
#define KEY_NEVER_EXPIRES DT_NOEND
#define KEY_NO_LEASE DT_NOBEGIN
#define KEY_NO_TOKEN 0

/*
 * A key is completed, leased (the lease may have run out) or, with neither,
 * released.  The pointers of a fetched row last until the table's next fetch,
 * write or close.
 */
typedef struct IdemKeyRow
{
	text *key;
	bool completed;
	int32 attempt;
	TimestampTz expires_at;
	TimestampTz lease_until;
	int64 token;
	pg_uuid_t *request; /* a fingerprint, or NULL */
	NullableDatum status_code;
	NullableDatum response; /* may be toasted */
} IdemKeyRow;

typedef enum IdemKeyTtlKind
{
	KEY_TTL_INTERVAL,
	KEY_TTL_FOR_EVER,
	KEY_TTL_UNREADABLE /* the default is not one that idem wrote */
} IdemKeyTtlKind;

/* What the catalogs say about a key table. */
typedef struct IdemKeyShape
{
	AttrNumber attnums[KEY_NCOLUMNS];
	IdemKeyTtlKind ttl_kind;
	Interval ttl;
	Oid key_index;
	Oid expiry_index; /* may be invalid */
	bool direct;	  /* would the executor do nothing that store_direct.c does not? */
} IdemKeyShape;

typedef struct IdemKeyTable IdemKeyTable;

typedef struct IdemKeyStore
{
	/*
	 * Reads the latest committed row, or our own.  Above READ COMMITTED it
	 * raises 40001 if the transaction's snapshot does not see that row.  A
	 * caller that answers a miss by inserting says so, and may then get a
	 * false miss, which the insert finds out.
	 */
	bool (*fetch)(IdemKeyTable *table, text *key, bool will_insert, IdemKeyRow *row);

	/* False if the key is there by now. */
	bool (*insert)(IdemKeyTable *table, const IdemKeyRow *row);

	/* False if "old", the row last fetched, has changed by now. */
	bool (*update)(IdemKeyTable *table, const IdemKeyRow *old, const IdemKeyRow *row);

	void (*close)(IdemKeyTable *table);
} IdemKeyStore;

/* An open key table. */
struct IdemKeyTable
{
	Relation rel;
	IdemKeyShape shape;
	const IdemKeyStore *store;
	void *state; /* the store's own */
};

typedef enum IdemKeyOutcome
{
	KEY_NEW,
	KEY_RETRY,
	KEY_REPLAY,
	KEY_BUSY,
	KEY_UNKNOWN,
	KEY_MISMATCH
} IdemKeyOutcome;

/* What a caller asks of idem_key_acquire. */
typedef struct IdemKeyClaim
{
	text *key;
	pg_uuid_t *request;
	bool any_request;	   /* do not compare requests */
	const Interval *lease; /* NULL: complete the key on the spot */
	bool wants_token;
	bool takeover;
} IdemKeyClaim;

typedef struct IdemKeyAnswer
{
	IdemKeyOutcome outcome;
	IdemKeyRow row;	  /* as written, or else as found */
	int64 lease_left; /* microseconds, if busy */
} IdemKeyAnswer;

typedef enum IdemKeyAction
{
	KEY_COMPLETE,
	KEY_RELEASE,
	KEY_EXTEND
} IdemKeyAction;

/* What a key's holder asks of idem_key_amend. */
typedef struct IdemKeyChange
{
	IdemKeyAction action;
	text *key;
	int64 token;			   /* none for execute_once */
	const Interval *lease;	   /* to extend */
	NullableDatum status_code; /* to complete */
	NullableDatum response;
} IdemKeyChange;

/* Orders two keys, neither of them toasted, byte by byte as the collation "C" does. */
static inline int
idem_key_compare(const text *a, const text *b)
{
	int a_length = (int) VARSIZE_ANY_EXHDR(a);
	int b_length = (int) VARSIZE_ANY_EXHDR(b);
	int order = memcmp(VARDATA_ANY(a), VARDATA_ANY(b), Min(a_length, b_length));

	return order != 0 ? order : a_length - b_length;
}

/* shape.c */
typedef struct IdemKeyColumnInfo
{
	const char *name;
	Oid type;
	bool not_null;
} IdemKeyColumnInfo;

extern const IdemKeyColumnInfo idem_key_columns[KEY_NCOLUMNS];
extern IdemKeyShape idem_key_shape(Relation rel);

/* table.c */
extern void idem_key_table_open(IdemKeyTable *table, Oid relid, const char *function);
extern void idem_key_table_close(IdemKeyTable *table);
extern void idem_key_row_from_datums(IdemKeyRow *row, const Datum *values, const bool *nulls);
extern void idem_key_row_to_datums(const IdemKeyRow *row, Datum *values, bool *nulls);
extern bool idem_key_same_state(const IdemKeyRow *a, const IdemKeyRow *b);
extern char *idem_key_describe(const IdemKeyTable *table, const text *key);
extern void idem_key_serialization_failure(const IdemKeyTable *table, const text *key);

/* store_direct.c, store_sql.c */
extern void idem_key_direct_open(IdemKeyTable *table);
extern void idem_key_sql_open(IdemKeyTable *table);

/* search.c */
extern bool idem_key_search(Relation index, const text *key, ItemPointer tid);

/* protocol.c */
extern void idem_key_acquire(IdemKeyTable *table, const IdemKeyClaim *claim, IdemKeyAnswer *answer);
extern void idem_key_amend(IdemKeyTable *table, const IdemKeyChange *change);

/* fingerprint.c */
extern pg_uuid_t *idem_fingerprint_request(Jsonb *request);

#endif
