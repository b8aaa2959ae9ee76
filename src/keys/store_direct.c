/*
 * store_direct.c
 *		Keeping keys by direct access to the heap and its two indexes.
 *
 * It is used only for a table with exactly the columns and indexes that
 * create_key_table gives, and nothing else that the executor would attend to
 * (see shape.c).  Reading a key locks no row, so it takes no transaction id and
 * writes no WAL.
 */
#include "postgres.h"

#include "access/itup.h"
#include "access/relscan.h"
#include "access/stratnum.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "executor/executor.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "core/compat.h"
#include "keys/keys.h"

/* After so many keys in one call, looking up the greatest key is likely to pay. */
#define LONG_BATCH 32

typedef struct DirectState
{
	MemoryContext context; /* the opener's; it outlives any one key */
	Relation key_index;
	Relation expiry_index; /* opened at the first write */
	SnapshotData dirty;
	IndexScanDesc dirty_scan; /* kept from key to key, or NULL */
	TupleTableSlot *found;
	TupleTableSlot *written; /* made at the first write */
	int64 fetches;
	text *ceiling; /* in a long batch: no greater key was in the index; or NULL */
} DirectState;

/* Puts the key's row, as the scan's snapshot sees it, into state->found. */
static bool
probe(DirectState *state, IndexScanDesc scan, text *key)
{
	ScanKeyData condition;

	ScanKeyEntryInitialize(&condition, 0, 1, BTEqualStrategyNumber, InvalidOid,
						   state->key_index->rd_indcollation[0], F_TEXTEQ, PointerGetDatum(key));
	index_rescan(scan, &condition, 1, NULL, 0);
	return index_getnext_slot(scan, ForwardScanDirection, state->found);
}

/*
 * Looks with a dirty snapshot, which sees uncommitted rows, and takes no
 * predicate lock.  One on the index page would make serializable transactions
 * with different keys fail each other, and the primary key already guards the
 * gap.  A row that is updated during the scan may be missed.
 */
static bool
probe_dirty(IdemKeyTable *table, text *key)
{
	DirectState *state = table->state;
	MemoryContext caller = MemoryContextSwitchTo(state->context);
	bool found;

	if (state->dirty_scan == NULL)
		state->dirty_scan = idem_index_beginscan(table->rel, state->key_index, &state->dirty, 1);
	found = probe(state, state->dirty_scan, key);
	MemoryContextSwitchTo(caller);
	return found;
}

/* Ends the kept scan.  Its pin on an index page would hold up VACUUM while we wait for someone. */
static void
end_dirty_scan(DirectState *state)
{
	if (state->dirty_scan != NULL)
		index_endscan(state->dirty_scan);
	state->dirty_scan = NULL;
}

/* Looks with a new snapshot, which sees the latest committed row and never misses it. */
static bool
probe_latest(IdemKeyTable *table, text *key)
{
	DirectState *state = table->state;
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	IndexScanDesc scan = idem_index_beginscan(table->rel, state->key_index, snapshot, 1);
	bool found = probe(state, scan, key);

	index_endscan(scan);
	UnregisterSnapshot(snapshot);
	return found;
}

/* The greatest key in the index, dead or alive; NULL if there is none. */
static text *
greatest_key(IdemKeyTable *table)
{
	DirectState *state = table->state;
	MemoryContext caller = MemoryContextSwitchTo(state->context);
	IndexScanDesc scan = idem_index_beginscan(table->rel, state->key_index, &state->dirty, 0);
	text *key = NULL;
	bool isnull;

	scan->xs_want_itup = true;
	index_rescan(scan, NULL, 0, NULL, 0);
	if (index_getnext_tid(scan, BackwardScanDirection) != NULL)
		key = DatumGetTextPCopy(index_getattr(scan->xs_itup, 1, scan->xs_itupdesc, &isnull));
	index_endscan(scan);
	MemoryContextSwitchTo(caller);
	return key;
}

/*
 * Is the key, one of a long batch, beyond all that were there before?  Then it
 * is not worth looking for.  That is so for most keys that rise with time, such
 * as offsets and version 7 UUIDs.
 */
static bool
is_above_ceiling(IdemKeyTable *table, text *key)
{
	DirectState *state = table->state;

	if (++state->fetches == LONG_BATCH)
		state->ceiling = greatest_key(table);
	return state->ceiling != NULL &&
		   DatumGetBool(DirectFunctionCall2Coll(text_gt, state->key_index->rd_indcollation[0],
												PointerGetDatum(key), PointerGetDatum(state->ceiling)));
}

/* Finds the key's latest committed row.  If it has none but is being inserted, waits to see. */
static bool
find_latest(IdemKeyTable *table, text *key, bool will_insert)
{
	DirectState *state = table->state;

	while (probe_dirty(table, key))
	{
		TransactionId inserter = state->dirty.xmin;
		ItemPointerData tid = state->found->tts_tid;

		if (!TransactionIdIsValid(inserter) && !TransactionIdIsValid(state->dirty.xmax))
			return true;
		if (probe_latest(table, key))
			return true;
		if (!will_insert || !TransactionIdIsValid(inserter))
			return false;

		end_dirty_scan(state);
		ExecClearTuple(state->found);
		if (state->dirty.speculativeToken != 0)
			SpeculativeInsertionWait(inserter, state->dirty.speculativeToken);
		else
			XactLockTableWait(inserter, table->rel, &tid, XLTW_InsertIndexUnique);
		CHECK_FOR_INTERRUPTS();
	}
	return !will_insert && probe_latest(table, key);
}

/* See IdemKeyStore. */
static bool
direct_fetch(IdemKeyTable *table, text *key, bool will_insert, IdemKeyRow *row)
{
	DirectState *state = table->state;

	if ((will_insert && is_above_ceiling(table, key)) || !find_latest(table, key, will_insert))
		return false;

	/* Reading it again under the transaction's snapshot also takes the row's predicate lock. */
	if (IsolationUsesXactSnapshot())
	{
		ItemPointerData tid = state->found->tts_tid;

		if (!table_tuple_fetch_row_version(table->rel, &tid, GetTransactionSnapshot(), state->found))
			idem_key_serialization_failure(table, key);
	}

	slot_getallattrs(state->found);
	idem_key_row_from_datums(row, state->found->tts_values, state->found->tts_isnull);
	return true;
}

/* Puts a row into state->written. */
static TupleTableSlot *
prepare_write(IdemKeyTable *table, const IdemKeyRow *row)
{
	DirectState *state = table->state;

	if (state->written == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(state->context);

		/* The heap copies a virtual slot's tuple once, and frees the copy. */
		state->written = MakeSingleTupleTableSlot(RelationGetDescr(table->rel), &TTSOpsVirtual);
		if (OidIsValid(table->shape.expiry_index))
			state->expiry_index = index_open(table->shape.expiry_index, RowExclusiveLock);
		MemoryContextSwitchTo(caller);
	}
	ExecClearTuple(state->written);
	idem_key_row_to_datums(row, state->written->tts_values, state->written->tts_isnull);
	return ExecStoreVirtualTuple(state->written);
}

/* Enters state->written into the index on a column.  False if a partial check finds a duplicate. */
static bool
add_to_index(IdemKeyTable *table, Relation index, IdemKeyColumn column, IndexUniqueCheck check)
{
	TupleTableSlot *slot = ((DirectState *) table->state)->written;

	return index_insert(index, &slot->tts_values[column], &slot->tts_isnull[column], &slot->tts_tid,
						table->rel, check, false, NULL);
}

/* See IdemKeyStore.  The steps are those of INSERT ... ON CONFLICT DO NOTHING. */
static bool
direct_insert(IdemKeyTable *table, const IdemKeyRow *row)
{
	DirectState *state = table->state;
	TupleTableSlot *slot = prepare_write(table, row);
	TransactionId xid = GetCurrentTransactionId();
	uint32 token;
	bool unique;

	/* Others wait on this lock until the row is confirmed or withdrawn, and only then on us. */
	token = SpeculativeInsertionLockAcquire(xid);
	table_tuple_insert_speculative(table->rel, slot, GetCurrentCommandId(true), 0, NULL, token);
	unique = add_to_index(table, state->key_index, KEY_COL_KEY, UNIQUE_CHECK_PARTIAL);
	if (unique && state->expiry_index != NULL)
		add_to_index(table, state->expiry_index, KEY_COL_EXPIRES_AT, UNIQUE_CHECK_NO);
	table_tuple_complete_speculative(table->rel, slot, token, unique);
	SpeculativeInsertionLockRelease(xid);

	/* Someone else is adding keys up here too. */
	if (!unique)
		state->ceiling = NULL;
	CommandCounterIncrement();
	return unique;
}

/* See IdemKeyStore. */
static bool
direct_update(IdemKeyTable *table, const IdemKeyRow *old, const IdemKeyRow *row)
{
	DirectState *state = table->state;
	TupleTableSlot *slot = prepare_write(table, row);
	TU_UpdateIndexes update_indexes;
	TM_FailureData failure;
	LockTupleMode lock_mode;
	TM_Result result;

	CheckCmdReplicaIdentity(table->rel, CMD_UPDATE);
	end_dirty_scan(state);

	/* state->found pins the old row's page.  This waits for whoever is changing that row. */
	result = table_tuple_update(table->rel, &state->found->tts_tid, slot, GetCurrentCommandId(true),
								GetActiveSnapshot(), InvalidSnapshot, true, &failure, &lock_mode, &update_indexes);
	if (result == TM_Updated || result == TM_Deleted)
	{
		if (IsolationUsesXactSnapshot())
			idem_key_serialization_failure(table, row->key);
		return false;
	}
	if (result != TM_Ok)
		elog(ERROR, "unexpected table_tuple_update status: %d", (int) result);

	if (update_indexes)
	{
		add_to_index(table, state->key_index, KEY_COL_KEY, UNIQUE_CHECK_YES);
		if (state->expiry_index != NULL)
			add_to_index(table, state->expiry_index, KEY_COL_EXPIRES_AT, UNIQUE_CHECK_NO);
	}
	CommandCounterIncrement();
	return true;
}

/* See IdemKeyStore.  The locks stay until the transaction ends, as the executor's do. */
static void
direct_close(IdemKeyTable *table)
{
	DirectState *state = table->state;

	end_dirty_scan(state);
	ExecDropSingleTupleTableSlot(state->found);
	if (state->written != NULL)
		ExecDropSingleTupleTableSlot(state->written);
	if (state->expiry_index != NULL)
		index_close(state->expiry_index, NoLock);
	index_close(state->key_index, NoLock);
	pfree(state);
}

/* Attaches this store to an open table. */
void
idem_key_direct_open(IdemKeyTable *table)
{
	static const IdemKeyStore store = {direct_fetch, direct_insert, direct_update, direct_close};
	DirectState *state = palloc0(sizeof(DirectState));

	state->context = CurrentMemoryContext;
	state->key_index = index_open(table->shape.key_index, RowExclusiveLock);
	state->found = table_slot_create(table->rel, NULL);
	InitDirtySnapshot(state->dirty);

	table->store = &store;
	table->state = state;
}
