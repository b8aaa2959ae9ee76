-- Questions for the database that fill.sql made.  They change it, so ask once.  Run with psql -XAtq.
SET TimeZone = UTC;
SET IntervalStyle = postgres;
SET search_path = shop;
SET client_min_messages = warning;

\echo rows of the views: as they were, of all
SELECT name, count(*) FILTER (WHERE EXISTS (
    SELECT FROM (SELECT 'ledger', to_jsonb(v) FROM idem.ledger v WHERE partition_key NOT BETWEEN '2020-11' AND '9'
                 UNION ALL SELECT 'attempts', to_jsonb(v) FROM idem.attempts v
                 UNION ALL SELECT 'producers', to_jsonb(v) FROM idem.producers v
                 UNION ALL SELECT 'expiry', to_jsonb(v) FROM idem.expiry v
                 UNION ALL SELECT 'keys', to_jsonb(v) FROM keys v) present (name, content)
    WHERE present.name = shown.name AND present.content @> shown.content)), count(*)
FROM shown GROUP BY name ORDER BY name;

SET ROLE regress_etl;
CREATE FUNCTION pg_temp.token(text) RETURNS bigint LANGUAGE sql AS 'SELECT token FROM held WHERE name = $1';
CREATE FUNCTION pg_temp.error(call text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE 'SELECT idem.' || call;
    RETURN 'none';
EXCEPTION WHEN OTHERS THEN
    RETURN SQLSTATE;
END $$;

\echo keys
SELECT idem.once('keys', 'seen'), idem.once('"Lasting keys"', 'seen é'), idem.once('keys', 'unseen'),
       idem.once('keys', idem.fingerprint(1, 'a'::text, date '2020-01-01', '{"b": null}'::jsonb));
SELECT r->'outcome', r->'result' FROM idem.execute_once('keys', 'executed', 'SELECT 1 / 0', '{"cart": [1.0, 2]}') r;
SELECT key, outcome, attempt, response, status_code, token > pg_temp.token('key')
FROM (VALUES ('paid', '{"amount": 5}'), ('paid', '{"amount": 6}'), ('released', NULL), ('lapsed', NULL), ('leased', NULL))
     v (key, request), idem.claim('keys', key, request::jsonb);
SELECT pg_temp.error($$complete('keys', 'lapsed', pg_temp.token('lapsed key'))$$),
       pg_temp.error($$complete('keys', 'leased', pg_temp.token('key'))$$);
SELECT expires_at BETWEEN now() + '99 years' AND now() + '101 years' FROM keys WHERE key = 'unseen';

\echo expiry
INSERT INTO events VALUES (3, '2000-01-01', '2999-01-01');
UPDATE keys SET expires_at = '2000-01-01' WHERE key = 'seen';
CALL idem.expire();
SELECT array_agg(id), (SELECT count(*) FROM keys WHERE key = 'seen') FROM events;
SELECT target, ttl, time_column, total_deleted FROM idem.expiry ORDER BY target::text COLLATE "C";

\echo loads
INSERT INTO orders VALUES ('2020-04-05', 21, 210);
SELECT r->'inserted', r->'updated', r->'cursor' FROM idem.load_incremental('mirror', 'orders', 'id') r;
SELECT r->'inserted', r->'unchanged' FROM idem.replace_partitions('sales', 'orders') r;
SELECT r->'inserted', r->'deleted' FROM idem.swap_table('rates', 'orders') r;

\echo ledger
SELECT pipeline, partition_key, status, attempts, version, error FROM idem.ledger
WHERE partition_key NOT BETWEEN '2020-04-07' AND '9' ORDER BY 1, 2;
SELECT ok, empty, incomplete, running, error, exhausted FROM idem.status WHERE pipeline = 'daily';
SELECT partition_key, reason FROM idem.worklist('daily') WHERE partition_key < '2020-04-07' ORDER BY 1;
SELECT partition_key FROM idem.next_runs('queue');
SELECT idem.is_done('hourly', '2020-10-25T01Z'), idem.is_done('hourly', '2020-10-25T00Z');
SELECT r->'ran', r->'result'->'inserted' FROM idem.run('daily', '2020-03-29 22:00Z', 'SELECT 1 / 0', version => 'v1') r;
SELECT r->'ran', r->'attempt' FROM idem.run('daily', '2020-04-05', 'SELECT 1') r;
SELECT idem.begin_run('daily', '2020-04-03') > pg_temp.token('lapsed run');
SELECT pg_temp.error($$begin_run('daily', '2020-04-02')$$), pg_temp.error($$finish_run(pg_temp.token('run'))$$),
       pg_temp.error($$finish_run(pg_temp.token('lapsed run'))$$), pg_temp.error($$mark('theirs', 'k', 'ok')$$);

\echo producers
SELECT idem.accept('feed', token, 'a', 10, 19), idem.accept('feed', token, 'a', 20) FROM pg_temp.token('epoch') token;
SELECT pg_temp.error($$accept('feed', pg_temp.token('epoch'), 'a', 9)$$),
       pg_temp.error($$accept('feed', pg_temp.token('old epoch'), 'b', 2)$$), pg_temp.error($$open_producer('theirs')$$);
SELECT idem.open_producer('dropped') > pg_temp.token('dropped epoch');
