-- once, once_each and execute_once.
\i sql/include/keys.sql

SELECT idem.create_key_table('keys');

-- Keys compare byte by byte, and roll back with the transaction.
SELECT key, idem.once('keys', key) FROM unnest(ARRAY['a', 'A', 'a ', 'a', $$'; --$$, 'A']) key;
BEGIN;
SELECT idem.once('keys', 'b');
SAVEPOINT s;
SELECT idem.once('keys', 'c'), idem.once('keys', 'b');
ROLLBACK TO s;
SELECT idem.once('keys', 'c'), idem.once('keys', 'b');
ROLLBACK;
SELECT idem.once('keys', 'b');

-- The longest key, whether or not it compresses.
SELECT idem.once('keys', key), idem.once('keys', key)
FROM (SELECT repeat('x', 1024) UNION ALL SELECT string_agg(md5(g::text), '') FROM generate_series(1, 32) g) s (key);

-- A repeat takes no transaction id, and does not renew the key.
CREATE TEMP TABLE before AS TABLE keys;
BEGIN;
SELECT idem.once('keys', 'a'), pg_current_xact_id_if_assigned();
COMMIT;
SELECT count(*) FROM (TABLE keys EXCEPT TABLE before) changed;

-- An expired key is new again while its row is there, by the wall clock.
BEGIN;
UPDATE keys SET expires_at = clock_timestamp() WHERE key = 'a';
SELECT idem.once('keys', 'a'), idem.once('keys', 'a');
SELECT count(*), min(expires_at) > now() + '23 hours' FROM keys WHERE key = 'a';
COMMIT;

-- A batch gives its new keys, each once, in its own order.
SELECT idem.once_each('keys', '{z,a,same prefix 2,z,same prefix 1,same prefix,same prefix 2,m}');
SELECT count(*) FROM idem.once_each('keys', '{z,m}');
SELECT count(*) FROM idem.once_each('keys', '{}');
SELECT * FROM idem.once_each('keys', '{{p,q},{z,p}}');

-- Long batches: below, around and above the greatest key so far.
CREATE FUNCTION pg_temp.batch(first int, last int, step int) RETURNS text[] LANGUAGE sql AS $$
    SELECT array_agg('zz' || g) FROM generate_series(first, last, step) g $$;
SELECT count(*) FROM idem.once_each('keys', pg_temp.batch(1000, 1199, 2));
SELECT count(*) FROM idem.once_each('keys', pg_temp.batch(1000, 1399, 1));
BEGIN;
SELECT count(*) FROM idem.once_each('keys', pg_temp.batch(1000, 1399, 1));
SELECT pg_current_xact_id_if_assigned();
COMMIT;
SELECT count(*) FROM keys WHERE key LIKE 'zz%';

-- execute_once runs its SQL once, and replays the result.
CREATE TABLE keys_payments (amount int);
\set pay '$$INSERT INTO keys_payments VALUES (($3->>''amount'')::int) RETURNING jsonb_build_object(''paid'', amount, ''fee'', 0.50)$$'
SELECT idem.execute_once('keys', 'pay', :pay, '{"amount": 5, "to": "x"}', '{"amount": 5}');
BEGIN;
SELECT idem.execute_once('keys', 'pay', :pay, '{"to": "x", "amount": 5.0}', '{"amount": 5}'), pg_current_xact_id_if_assigned();
COMMIT;
SELECT pg_temp.try(format('SELECT idem.execute_once(''keys'', ''pay'', ''SELECT 1'', %L)', request))
FROM unnest(ARRAY['{"amount": 6, "to": "x"}', 'null', NULL]) request;
SELECT idem.execute_once('keys', 'two', 'INSERT INTO keys_payments VALUES (1); UPDATE keys_payments SET amount = amount;')
FROM generate_series(1, 2);
SELECT count(*), sum(amount) FROM keys_payments;

-- A failure leaves the key unused.  The SQL cannot use its own key, but may use the table.
SELECT pg_temp.try($$SELECT idem.execute_once('keys', 'again', 'SELECT 1 / 0')$$);
SELECT pg_temp.try($$SELECT idem.execute_once('keys', 'again', $q$SELECT idem.once('keys', 'again')$q$)$$);
SELECT pg_temp.try($$SELECT idem.execute_once('keys', 'again', 'TRUNCATE keys')$$);
SELECT pg_temp.try($$SELECT idem.execute_once('keys', 'again', $q$SELECT to_jsonb(repeat('x', 16777215))$q$)$$);
SELECT idem.execute_once('keys', 'again', $$SELECT to_jsonb(idem.once('keys', 'inner'))$$);
SELECT completed, lease_until, expires_at BETWEEN now() + '23 hours' AND now() + '25 hours' FROM keys WHERE key = 'again';

-- The functions share a table's keys.
SELECT idem.once('keys', 'pay'), idem.execute_once('keys', 'a', 'SELECT 1 / 0');
SELECT outcome, response FROM idem.claim('keys', 'two');
SELECT token FROM idem.claim('keys', 'held') \gset
SELECT pg_temp.try(statement) FROM unnest(ARRAY[
    $$SELECT idem.once('keys', 'held')$$,
    $$SELECT idem.once_each('keys', '{fresh,held}')$$,
    $$SELECT idem.execute_once('keys', 'held', 'SELECT 1')$$]) statement;
SELECT idem.complete('keys', 'held', :token, 'not JSON');
SELECT idem.execute_once('keys', 'held', 'SELECT 1 / 0');

-- once takes over a lease that has run out, and fences its holder.
SELECT token FROM idem.claim('keys', 'lapsed', '1') \gset
UPDATE keys SET lease_until = now() WHERE key = 'lapsed';
SELECT idem.once('keys', 'lapsed'), idem.once('keys', 'lapsed');
SELECT pg_temp.try(format('SELECT idem.complete(''keys'', ''lapsed'', %s)', token)) FROM unnest(ARRAY[:token, 0]) token;

-- Bad arguments change nothing.
SELECT pg_temp.try('SELECT idem.' || call) FROM unnest(ARRAY[
    $$once(NULL, 'fresh')$$, $$once('keys', NULL)$$, $$once('keys', '')$$, $$once('keys', repeat('x', 1025))$$,
    $$once_each(NULL, '{fresh}')$$, $$once_each('keys', NULL)$$, $$once_each('keys', '{fresh,NULL}')$$,
    $$once_each('keys', '{fresh,""}')$$, $$once_each('keys', ARRAY['fresh', repeat('x', 1025)])$$,
    $$execute_once(NULL, 'fresh', 'SELECT 1')$$, $$execute_once('keys', NULL, 'SELECT 1')$$,
    $$execute_once('keys', 'fresh', NULL)$$, $$execute_once('keys', 'fresh', ' -- nothing')$$]) call;
SELECT count(*) FROM keys WHERE key = 'fresh';

DROP TABLE keys, keys_payments;
