# Races for one key at READ COMMITTED.  Each runs on the direct path, and again
# on the path through SQL, to which a constraint sends the table.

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
step a_begin { BEGIN; }
step a_once { SELECT idem.once('keys', 'k'); }
step a_claim { SELECT outcome FROM idem.claim('keys', 'k'); }
step a_execute { SELECT idem.execute_once('keys', 'k', $$SELECT '"a"'::jsonb$$); }
step a_first { SELECT idem.once('keys', 'x'); }
step a_rest { SELECT idem.once_each('keys', ARRAY['y']); }
step a_complete { SELECT count(idem.complete('keys', 'late', 7, 'from a')); }
step a_renew { SELECT idem.once('keys', 'done'); }
step a_take { SELECT outcome FROM idem.claim('keys', 'late'); }
step a_linger { SELECT count(*) FROM pg_sleep(0.06); }
step a_create { SELECT idem.create_key_table('made'); }
step a_commit { COMMIT; }
step a_rollback { ROLLBACK; }

session b
step via_sql { ALTER TABLE keys ADD CHECK (true); }
step b_begin { BEGIN; }
step b_once { SELECT idem.once('keys', 'k'); }
step b_claim { SELECT outcome FROM idem.claim('keys', 'k'); }
step b_execute { SELECT idem.execute_once('keys', 'k', $$SELECT '"b"'::jsonb$$); }
step b_batch { SELECT idem.once_each('keys', ARRAY['z', 'y', 'x']); }
step b_long { SELECT count(*) FROM idem.once_each('keys', ARRAY(SELECT 'w' || generate_series(1, 50)) || ARRAY['x', 'y', 'z']); }
step b_create { SELECT idem.create_key_table('made', '1 hour'); DROP TABLE made; }
step b_take { SELECT outcome, attempt, response FROM idem.claim('keys', 'late'); }
step b_brief { SELECT outcome FROM idem.claim('keys', 'late', lease => '50 ms'); }
step b_brief_new { SELECT outcome FROM idem.claim('keys', 'k', lease => '50 ms'); }
step b_extend { SELECT count(idem.extend('keys', 'late', 7, '50 ms')); }
step b_leases { SELECT key FROM keys WHERE lease_until >= now() + interval '110 ms'; }
step b_renew { SELECT idem.once('keys', 'done'); }
step b_age { UPDATE keys SET expires_at = now() WHERE key = 'done'; }
step b_delete { DELETE FROM keys WHERE expires_at <= now(); }
step b_commit { COMMIT; }

# The second caller waits, and wins only if the first rolls back.
permutation a_begin a_once b_once a_commit
permutation via_sql a_begin a_once b_once a_commit
permutation a_begin a_once b_once a_rollback
permutation via_sql a_begin a_once b_once a_rollback
permutation a_begin a_claim b_claim a_commit
permutation via_sql a_begin a_claim b_claim a_commit
permutation a_begin a_execute b_execute a_commit
permutation via_sql a_begin a_execute b_execute a_commit

# A batch that waits for x holds no later key, whatever its own order.
permutation a_begin a_first b_batch a_rest a_commit
permutation via_sql a_begin a_first b_batch a_rest a_commit

# A long batch notices y, though it was beyond the greatest key when the batch began.
permutation a_begin a_first b_long a_rest a_commit
permutation via_sql a_begin a_first b_long a_rest a_commit

# A takeover against a late completion: whichever writes first wins.
permutation a_begin a_complete b_take a_commit
permutation via_sql a_begin a_complete b_take a_commit
permutation b_begin b_take a_complete b_commit
permutation via_sql b_begin b_take a_complete b_commit

# An expired key is renewed once.
permutation b_age a_begin a_renew b_renew a_commit
permutation via_sql b_age a_begin a_renew b_renew a_commit

# Expiry against renewal: the renewed key stays, in either order.
permutation b_age a_begin a_renew b_delete a_commit b_renew
permutation via_sql b_age a_begin a_renew b_delete a_commit b_renew
permutation b_age b_begin b_delete a_renew b_commit b_renew
permutation via_sql b_age b_begin b_delete a_renew b_commit b_renew

# A lease is not used up by the wait for a transaction that rolls back.
permutation a_begin a_take b_begin b_brief a_linger a_rollback b_leases b_commit
permutation via_sql a_begin a_take b_begin b_brief a_linger a_rollback b_leases b_commit
permutation a_begin a_claim b_begin b_brief_new a_linger a_rollback b_leases b_commit
permutation via_sql a_begin a_claim b_begin b_brief_new a_linger a_rollback b_leases b_commit
permutation a_begin a_take b_begin b_extend a_linger a_rollback b_leases b_commit
permutation via_sql a_begin a_take b_begin b_extend a_linger a_rollback b_leases b_commit

# Two callers make one table.
permutation a_begin a_create b_create a_commit
