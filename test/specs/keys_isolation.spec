# Keys above READ COMMITTED: the right answer or 40001, never one from an old
# snapshot.  Each case runs on the direct path, and again on the path through
# SQL, to which a constraint sends the table.

setup
{
    -- A copy, so that background expiry leaves it alone.
    SELECT count(idem.create_key_table('model'));
    CREATE TABLE keys (LIKE model INCLUDING ALL);
    INSERT INTO keys (key, completed, token, lease_until) VALUES ('late', false, 7, now());
    INSERT INTO keys (key) VALUES ('done');
    CREATE TABLE effects (key text);
}

teardown { DROP TABLE model, keys, effects; }

session a
step a_repeatable { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM effects; }
step a_serializable { BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT count(*) FROM effects WHERE false; }
step a_once { SELECT idem.once('keys', 'k'); }
step a_done { SELECT idem.once('keys', 'done'); }
step a_ask { SELECT outcome FROM idem.claim('keys', 'late', takeover => false); }
step a_take { SELECT outcome FROM idem.claim('keys', 'late'); }
step a_effect { INSERT INTO effects VALUES ('done'); }
step a_commit { COMMIT; }

session b
step via_sql { ALTER TABLE keys ADD CHECK (true); }
step b_begin { BEGIN; }
step b_serializable { BEGIN ISOLATION LEVEL SERIALIZABLE; }
step b_once { SELECT idem.once('keys', 'k'); }
step b_other { SELECT idem.once('keys', 'other'); }
step b_complete { SELECT count(idem.complete('keys', 'late', 7)); }
step b_forget { DELETE FROM keys WHERE key = 'done' AND NOT EXISTS (TABLE effects); }
step b_commit { COMMIT; }
step b_rollback { ROLLBACK; }

# A key taken since the snapshot.
permutation a_repeatable b_once a_once a_commit
permutation via_sql a_repeatable b_once a_once a_commit
permutation a_serializable b_begin b_once a_once b_commit a_commit
permutation via_sql a_serializable b_begin b_once a_once b_commit a_commit
permutation a_repeatable b_begin b_once a_once b_rollback a_once a_commit
permutation via_sql a_repeatable b_begin b_once a_once b_rollback a_once a_commit

# A key completed since the snapshot is neither unknown nor free.
permutation a_repeatable b_complete a_ask a_commit
permutation via_sql a_repeatable b_complete a_ask a_commit
permutation a_repeatable b_begin b_complete a_take b_commit a_commit
permutation via_sql a_repeatable b_begin b_complete a_take b_commit a_commit

# Write skew: a counts on a key that it only read, and b on the lack of a's effect.
permutation a_serializable b_serializable a_done b_forget a_effect b_commit a_commit
permutation via_sql a_serializable b_serializable a_done b_forget a_effect b_commit a_commit

# On the direct path, different keys do not conflict, though they share an index page.
permutation a_serializable b_serializable a_once b_other a_commit b_commit
