-- lint's rules.  Each case names the rules that it should break, and only disagreements are shown.
\pset format unaligned
\pset tuples_only on
CREATE SCHEMA linted;
SET search_path = linted;
CREATE TABLE raw AS SELECT 1 AS id, date '2026-05-12' AS day;
CREATE TABLE t (id int, day date);
CREATE TABLE keyed (id int PRIMARY KEY, n int, done boolean, note text, tags text[], doc jsonb);
CREATE TABLE parted (id int, day date) PARTITION BY RANGE (day);
CREATE TABLE parted_may PARTITION OF parted FOR VALUES FROM ('2026-05-01') TO ('2026-06-01');
CREATE VIEW recent AS SELECT * FROM raw WHERE day > current_date - 1;
CREATE VIEW nested AS SELECT * FROM recent LIMIT 3;
CREATE VIEW missing AS TABLE raw EXCEPT TABLE t;
CREATE MATERIALIZED VIEW frozen AS TABLE recent;
CREATE VIEW ring AS SELECT 1 AS x;
CREATE VIEW ring2 AS TABLE ring;
CREATE OR REPLACE VIEW ring AS TABLE ring2;
CREATE DOMAIN moment AS timestamptz;
CREATE TYPE pair AS (a int, b date);
CREATE FUNCTION random(text) RETURNS int LANGUAGE sql RETURN 4;

CREATE TABLE cases (expected text, sql text);
CREATE VIEW disagreements AS
SELECT * FROM (SELECT sql, expected, (SELECT coalesce(string_agg(DISTINCT rule, ' ' ORDER BY rule), '-') FROM idem.lint(sql)) AS found
               FROM cases OFFSET 0) c
WHERE found <> expected;

\set ECHO none
COPY cases FROM STDIN (DELIMITER '!');
clock!SELECT now()
clock!SELECT clock_timestamp(), statement_timestamp(), transaction_timestamp(), timeofday()
clock!SELECT current_timestamp(0)
clock!SELECT localtime
clock!SELECT age(day) FROM raw
clock!SELECT FROM raw WHERE day = 'today'
clock!SELECT 'é', date E' Yesterday '
clock!SELECT $now$tomorrow 08:00$now$::timestamp
clock!SELECT 'now'::moment
clock!SELECT '[yesterday,today)'::daterange
clock!SELECT FROM raw WHERE day = ANY ('{2026-05-12,today}')
clock!SELECT 'now'::text::timestamptz
clock!SELECT 1; WITH c AS (SELECT (SELECT 'today'::date)) TABLE c
clock!SELECT * FROM generate_series(now(), '2030-01-01', '1 day')
clock!TABLE recent
clock!REFRESH MATERIALIZED VIEW frozen
clock!EXPLAIN ANALYZE SELECT now()
clock!COPY (SELECT now()) TO '/nowhere'
clock unordered_limit!TABLE nested
-!TABLE frozen
-!TABLE ring
-!SELECT 'now()' AS now, 'today', current_user, $now$2026-05-12$now$::date, NULL::date, 'now' -- random()
-!SELECT age(day, '2026-01-01') FROM raw
random!SELECT gen_random_uuid()
random!SELECT * FROM raw ORDER BY random()
random!SELECT * FROM raw TABLESAMPLE bernoulli (10)
-!SELECT random('mine') FROM raw TABLESAMPLE bernoulli (10) REPEATABLE (1)
unordered_limit!SELECT * FROM raw LIMIT 5
unordered_limit!SELECT * FROM raw OFFSET 5
unordered_limit!SELECT (SELECT id FROM raw FETCH FIRST ROW ONLY) ORDER BY 1
unordered_limit!TABLE raw UNION TABLE t LIMIT 1
-!SELECT * FROM raw ORDER BY id LIMIT 5
-!SELECT EXISTS (SELECT FROM raw LIMIT 1), (SELECT max(id) FROM raw LIMIT 1), (SELECT 1 LIMIT 1)
-!SELECT FROM (TABLE raw OFFSET 0) a, (TABLE raw LIMIT ALL) b LIMIT 0
blind_insert!INSERT INTO t TABLE raw
blind_insert!INSERT INTO t VALUES (1), (2)
blind_insert!INSERT INTO t TABLE t
blind_insert!INSERT INTO t SELECT raw.* FROM raw LEFT JOIN keyed USING (id)
blind_insert!INSERT INTO t TABLE raw; DELETE FROM t WHERE id < 0
blind_insert!DELETE FROM keyed; INSERT INTO t TABLE raw
blind_insert!WITH i AS (INSERT INTO t TABLE raw) SELECT 1
blind_insert!WITH unread AS (DELETE FROM keyed RETURNING id) INSERT INTO t TABLE raw
blind_insert!COPY t FROM '/nowhere'
-!TRUNCATE t; COPY t FROM '/nowhere'; INSERT INTO t TABLE raw
-!DELETE FROM t WHERE day = '2026-05-12'; INSERT INTO t TABLE raw
-!TRUNCATE parted_may; INSERT INTO parted TABLE raw
-!WITH d AS (DELETE FROM parted WHERE id = 1) INSERT INTO parted_may TABLE raw
-!INSERT INTO keyed VALUES (1) ON CONFLICT DO NOTHING
-!INSERT INTO t SELECT * FROM raw WHERE NOT EXISTS (SELECT FROM t WHERE t.id = raw.id)
-!INSERT INTO t SELECT raw.* FROM raw LEFT JOIN t USING (id) WHERE t.id IS NULL
-!INSERT INTO t TABLE missing
-!WITH m AS (SELECT max(id) FROM t) INSERT INTO t SELECT raw.* FROM raw, m WHERE id > max
-!WITH moved AS (DELETE FROM raw RETURNING *), i AS (INSERT INTO t TABLE moved) SELECT 1
-!INSERT INTO t SELECT * FROM raw WHERE idem.accept('p', 1, 's', 1)
accumulating_update!UPDATE keyed SET n = n + 10
accumulating_update!UPDATE keyed SET n = coalesce(n, 0) - 1 WHERE n >= 1 AND id = 1
accumulating_update!UPDATE keyed SET note = note || 'x'
accumulating_update!UPDATE keyed SET tags = array_append(tags, 'x')
accumulating_update!UPDATE keyed SET done = NOT done
accumulating_update!UPDATE keyed SET n = (SELECT n + count(*) FROM raw)
accumulating_update!UPDATE keyed SET (n, done) = (SELECT n + 1, true)
accumulating_update!UPDATE keyed SET doc = jsonb_set(doc, '{n}', to_jsonb((doc->>'n')::int + 1))
accumulating_update!INSERT INTO keyed VALUES (1, 2) ON CONFLICT (id) DO UPDATE SET n = keyed.n + excluded.n
accumulating_update!DELETE FROM keyed WHERE id < 0; WITH u AS (UPDATE keyed SET n = n * 2) SELECT 1
-!INSERT INTO keyed VALUES (1, 2) ON CONFLICT (id) DO UPDATE SET n = excluded.n + 1
-!UPDATE keyed SET n = greatest(n, id + 1), note = lower(note), doc = doc || '{"a": 1}'
-!UPDATE keyed SET n = CASE WHEN n + 1 > 5 THEN 5 ELSE n END
-!UPDATE keyed SET (n, done) = (SELECT id + 1, true)
-!UPDATE keyed SET n = n + 1, done = true WHERE NOT done
-!UPDATE keyed SET n = n + 1 WHERE id = 1 AND n = 3
-!UPDATE keyed SET n = n + 1 WHERE idem.accept('p', 1, 's', 1)
-!WITH new AS (INSERT INTO t VALUES (1) ON CONFLICT DO NOTHING RETURNING id) UPDATE keyed SET n = n + 1 FROM new
-!SELECT FROM raw WHERE day >= $1 AND day < $2 AND id::text = $3->>'id'
-!SELECT date_trunc('month', $1) FROM raw WHERE day < $1 + interval '1 day'
-!SELECT FROM raw WHERE day < $1 + 1
-!CREATE TEMP TABLE s AS TABLE raw; INSERT INTO s TABLE raw; UPDATE s SET id = id + 1; DELETE FROM t; INSERT INTO t TABLE s
clock!SELECT now() AS at INTO s; SELECT at FROM s
clock!CREATE VIEW v (x) AS SELECT current_date; SELECT x FROM v
random!CREATE TABLE linted.s (n serial, LIKE raw, v varchar(3)) INHERITS (keyed); SELECT random(), day, v, note FROM linted.s
blind_insert!CREATE TABLE IF NOT EXISTS s OF pair; INSERT INTO s (a) VALUES (1)
-!CREATE TABLE june PARTITION OF parted (id NOT NULL) FOR VALUES FROM ('2026-06-01') TO ('2026-07-01'); SELECT day FROM june
-!DROP TABLE IF EXISTS t; CREATE TABLE t (LIKE raw); INSERT INTO t TABLE raw
blind_insert unchecked!ALTER TABLE t ADD x int; UPDATE t SET x = 1; INSERT INTO t TABLE raw
unchecked!CREATE SCHEMA other; CREATE TABLE other.s (); TABLE other.s
unchecked!DO 'BEGIN END'
clock!SET search_path = pg_catalog; SET search_path = linted; TABLE recent
\.
\set ECHO all
SELECT count(*) FROM cases;
TABLE disagreements;

-- MERGE came with PostgreSQL 15.
TRUNCATE cases;
INSERT INTO cases
SELECT expected, 'MERGE INTO keyed k USING raw ON k.id = raw.id ' || clause
FROM (VALUES ('-', 'WHEN MATCHED THEN UPDATE SET n = raw.id + 1 WHEN NOT MATCHED THEN INSERT VALUES (raw.id)'),
             ('-', 'WHEN MATCHED AND NOT done THEN UPDATE SET n = n + 1, done = true'),
             ('accumulating_update', 'WHEN MATCHED THEN UPDATE SET n = k.n + raw.id'),
             ('clock', 'WHEN NOT MATCHED THEN INSERT (note) VALUES (now())')) v (expected, clause)
WHERE current_setting('server_version_num')::int >= 150000;
TABLE disagreements;

-- Each message says what to write instead, and is given once.
SELECT * FROM idem.lint($$
    INSERT INTO t SELECT * FROM nested WHERE random() < 0.5 AND day < 'tomorrow';
    UPDATE keyed SET n = n + 1, note = now()::text || now();
    SELECT * FROM raw TABLESAMPLE system (1) LIMIT 1;
    DO 'BEGIN END';
    TABLE absent $$);

-- Nothing runs, and nothing stays: no row, table, lock, setting or event.
CREATE SEQUENCE counter;
CREATE FUNCTION on_ddl() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN RAISE NOTICE 'ran %', tg_tag; END $$;
CREATE FUNCTION loud() RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RAISE NOTICE 'ran'; RETURN 1; END $$;
CREATE EVENT TRIGGER on_ddl ON ddl_command_start EXECUTE FUNCTION on_ddl();
BEGIN;
SELECT count(*) FROM idem.lint($$
    CREATE TABLE s AS SELECT nextval('counter'), loud();
    CREATE TABLE u (n int DEFAULT loud() CHECK (n > loud()));
    SELECT * FROM s, u;
    DELETE FROM raw;
    DROP TABLE keyed;
    SET search_path = public $$);
SELECT count(*) FROM pg_locks l JOIN pg_class c ON c.oid = l.relation
WHERE pid = pg_backend_pid() AND relnamespace = 'linted'::regnamespace;
SELECT count(*), to_regclass('s'), (SELECT is_called FROM counter), current_setting('search_path') FROM raw;
COMMIT;
DROP EVENT TRIGGER on_ddl;

BEGIN READ ONLY;
SELECT rule FROM idem.lint('INSERT INTO t TABLE raw; CREATE TEMP TABLE s (); TABLE s');
COMMIT;

-- A statement that is simply wrong raises.
SELECT * FROM idem.lint('SELECT 1; SELECT nothing FROM raw');
SELECT * FROM idem.lint('SELEC 1');
SELECT * FROM idem.lint(' -- nothing');
SELECT * FROM idem.lint(NULL);

SET client_min_messages = warning;
DROP SCHEMA linted CASCADE;
