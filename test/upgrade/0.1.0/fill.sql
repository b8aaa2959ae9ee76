-- Fills a database with every kind of state that release 0.1.0 stores.  Once that is out, the files
-- of this directory never change: every later release must give answers.out for answers.sql.
\set ON_ERROR_STOP on
SET TimeZone = UTC;
CREATE ROLE regress_etl;
CREATE ROLE "regress_Other; é";
GRANT USAGE ON SCHEMA idem TO PUBLIC;
CREATE SCHEMA shop AUTHORIZATION regress_etl;
SET search_path = shop;
SET ROLE regress_etl;

-- The tokens and epochs that clients hold.
CREATE TABLE held (name text PRIMARY KEY, token bigint NOT NULL);

-- Keys
SELECT idem.create_key_table('keys', '100 years'), idem.create_key_table('"Lasting keys"', NULL);
SELECT idem.once('keys', 'seen'), idem.once('"Lasting keys"', 'seen é');
SELECT idem.execute_once('keys', 'executed', $$SELECT '{"order": 7}'::jsonb$$, '{"cart": [1, 2.0]}');
SELECT idem.complete('keys', 'paid', token, 'receipt', 201) FROM idem.claim('keys', 'paid', '{"amount": 5}');
SELECT idem.release('keys', 'released', token) FROM idem.claim('keys', 'released');
INSERT INTO held SELECT 'lapsed key', token FROM idem.claim('keys', 'lapsed', lease => '1 ms');
INSERT INTO held SELECT 'key', token FROM idem.claim('keys', 'leased', lease => '100 years');
SELECT idem.once('keys', idem.fingerprint(1, 'a'::text, date '2020-01-01', '{"b": null}'::jsonb));

-- A policy, on a column whose number changes in a restore
CREATE TABLE events (gone int, id int PRIMARY KEY, seen date, born date);
SELECT idem.set_ttl('events', '1 day', 'seen');
ALTER TABLE events DROP gone;
INSERT INTO events VALUES (1, '2000-01-01', '2000-01-01'), (2, '2999-01-01', '2000-01-01');
CALL idem.expire('events');

-- Loads
CREATE TABLE orders AS SELECT date '2020-03-27' + n % 4 AS day, n AS id, n * 10 AS total FROM generate_series(1, 20) n;
CREATE TABLE sales (LIKE orders, PRIMARY KEY (day, id)) PARTITION BY RANGE (day);
CREATE TABLE mirror (LIKE orders, PRIMARY KEY (id));
CREATE TABLE rates (LIKE orders, PRIMARY KEY (id));
SELECT idem.load_incremental('mirror', 'orders', 'id'), idem.swap_table('rates', 'orders');

-- The ledger, with every status
SELECT idem.define_pipeline('daily', 'day', '2020-03-27', 'Europe/Berlin', max_attempts => 2, backoff => '0',
                            recheck_after => '100 years');
CALL idem.backfill('daily', '2020-03-27', '2020-03-31', 'SELECT * FROM orders WHERE day = $1', 'sales', version => 'v1');
SELECT idem.swap_partition('sales', '2020-03-28', 'SELECT * FROM orders WHERE day = $1');
SELECT idem.mark('daily', '2020-04-01', 'incomplete', '{"missing": ["fee"]}');
INSERT INTO held SELECT 'run', idem.begin_run('daily', '2020-04-02', '100 years');
INSERT INTO held SELECT 'lapsed run', idem.begin_run('daily', '2020-04-03', '1 ms');
SELECT idem.define_pipeline('hourly', 'hour', time_zone => 'Europe/Berlin'), idem.mark('hourly', '2020-10-25T02+01', 'ok');
SELECT idem.enqueue('queue', '{/b,/a}');
BEGIN;
SELECT idem.run('daily', '2020-04-04', 'SELECT 1');
ROLLBACK;
\set ON_ERROR_STOP off
SELECT idem.run('daily', '2020-04-05', 'SELECT 1 / 0');
SELECT idem.run('daily', '2020-04-05', 'SELECT 1 / 0');
SELECT idem.run('daily', '2020-03-27', 'SELECT 1 / 0', force => true);
SELECT idem.run('never committed', 'k', 'SELECT 1 / 0');
\set ON_ERROR_STOP on

-- Producers
INSERT INTO held SELECT 'old epoch', idem.open_producer('feed');
INSERT INTO held SELECT 'epoch', idem.open_producer('feed');
SELECT idem.accept('feed', token, 'a', 10, 19), idem.accept('feed', token, 'b', 1) FROM held WHERE name = 'epoch';
INSERT INTO held SELECT 'dropped epoch', idem.open_producer('dropped');
SELECT idem.drop_producer('dropped');

SET ROLE "regress_Other; é";
SELECT idem.mark('theirs', 'k', 'ok'), idem.open_producer('theirs');
RESET ROLE;

-- Every row of the views as it is now, times and all.
SELECT pg_sleep(0.01);
CREATE TABLE shown AS
SELECT 'ledger' AS name, to_jsonb(v) AS content FROM idem.ledger v WHERE partition_key NOT BETWEEN '2020-11' AND '9'
UNION ALL SELECT 'attempts', to_jsonb(v) FROM idem.attempts v
UNION ALL SELECT 'producers', to_jsonb(v) FROM idem.producers v
UNION ALL SELECT 'expiry', to_jsonb(v) - 'worker_running' FROM idem.expiry v
UNION ALL SELECT 'keys', to_jsonb(v) FROM keys v;
