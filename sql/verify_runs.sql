-- verify: what the second run changed.
\pset format unaligned
\pset tuples_only on
SET client_min_messages = warning;
CREATE SCHEMA verified;
SET search_path = verified;

-- The verdict, each table with its rows added and removed, and the error of the second run.
CREATE FUNCTION verdict(sql text) RETURNS text LANGUAGE sql AS $$
    SELECT concat_ws(' ', v->>'idempotent',
                     (SELECT string_agg(format('%s+%s-%s', t->>'table', t->'added', t->'removed'), ' ')
                      FROM jsonb_array_elements(v->'tables') t),
                     v->'error'->>'sqlstate')
    FROM idem.verify(sql) v $$;

CREATE TABLE raw AS SELECT 1 AS id, date '2026-05-12' AS day;
CREATE TABLE t (id int, day date);
CREATE TABLE keyed (id int PRIMARY KEY, n numeric);
INSERT INTO keyed VALUES (1, 0);

SELECT idem.verify('INSERT INTO t TABLE raw');
SELECT idem.verify($$UPDATE keyed SET n = ($3->>'n')::int$$, '{"n": 10}');
SELECT idem.verify('INSERT INTO keyed VALUES (2, 0)');
SELECT verdict('SELECT 1');
SELECT verdict('SELECT current_date');
SELECT verdict('UPDATE keyed SET n = 10; UPDATE keyed SET n = n + 1');
SELECT verdict('UPDATE keyed SET n = 10; INSERT INTO t TABLE raw UNION ALL TABLE raw');
SELECT verdict('DELETE FROM t; INSERT INTO t TABLE raw');
SELECT verdict('TRUNCATE t; INSERT INTO t TABLE raw');
SELECT verdict('UPDATE keyed SET n = n * 1.0');
SELECT (SELECT count(*) FROM t), (SELECT n FROM keyed);

-- Types without equality, large values, NULLs, and values that shift between columns
CREATE TABLE odd (gone int, j json, p point, a text, b text);
ALTER TABLE odd DROP gone;
INSERT INTO odd SELECT '{}', '(1,2)', string_agg(md5(g::text), ''), '' FROM generate_series(1, 1000) g;
SELECT verdict($$UPDATE odd SET j = '{"a": 1}', p = '(3,4)', a = a || ''$$);
SELECT verdict($$UPDATE odd SET a = a || 'x'$$);
SELECT verdict($$UPDATE odd SET a = b, b = a$$);
SELECT verdict($$UPDATE odd SET b = CASE WHEN b IS NULL THEN '' END$$);

-- Writes through functions, views, foreign keys and triggers, even those that only the second run fires
CREATE TABLE audit (what text);
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO audit VALUES (tg_op); RETURN NEW; END $$;
CREATE TRIGGER note AFTER UPDATE ON keyed FOR EACH ROW EXECUTE FUNCTION note();
SELECT verdict('INSERT INTO keyed VALUES (2, 0) ON CONFLICT (id) DO UPDATE SET n = 0');
DROP TRIGGER note ON keyed;
CREATE CONSTRAINT TRIGGER note AFTER UPDATE ON keyed INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note();
SELECT verdict('UPDATE keyed SET n = 1');
DROP TRIGGER note ON keyed;
CREATE VIEW v AS TABLE t;
SELECT verdict('DO $$ BEGIN INSERT INTO v TABLE raw; EXCEPTION WHEN OTHERS THEN END $$');
CREATE TABLE child (id int REFERENCES keyed ON UPDATE CASCADE INITIALLY DEFERRED);
INSERT INTO child VALUES (1);
SELECT verdict('UPDATE keyed SET id = id + 1');
SELECT verdict('DELETE FROM keyed; INSERT INTO keyed VALUES (1, 5)');
DROP TABLE child;

-- Both runs see one current_date, so a default that stores it passes.  A serial column does not.
CREATE TABLE stamped (id int PRIMARY KEY, day date DEFAULT current_date);
CREATE TABLE numbered (id serial, x int);
SELECT verdict('DELETE FROM stamped; INSERT INTO stamped VALUES (1)');
SELECT * FROM idem.lint('DELETE FROM stamped; INSERT INTO stamped VALUES (1)');
SELECT sql, ARRAY(SELECT rule FROM idem.lint(sql)) FROM unnest(ARRAY[
    'TRUNCATE stamped; INSERT INTO stamped VALUES (1, DEFAULT)', 'TRUNCATE stamped; INSERT INTO stamped TABLE raw',
    'INSERT INTO stamped VALUES (1) ON CONFLICT DO NOTHING', 'TRUNCATE numbered; INSERT INTO numbered (x) VALUES (1)']) sql;
SELECT verdict('DELETE FROM numbered; INSERT INTO numbered (x) VALUES (1)');

-- In the second run too, each constraint is checked when it was declared to be.
CREATE TABLE prompt (id int UNIQUE DEFERRABLE);
CREATE TABLE patient (id int UNIQUE DEFERRABLE INITIALLY DEFERRED);
SELECT verdict('DO $$BEGIN INSERT INTO prompt VALUES (1); EXCEPTION WHEN unique_violation THEN END$$');
SELECT verdict('INSERT INTO patient VALUES (1), (1); DELETE FROM patient');

-- A swap replaces the storage that held the first run's rows.
CREATE TABLE swapped (id int);
SELECT verdict($$SELECT idem.swap_table('swapped', 'SELECT 1 AS id')$$);
SELECT verdict($$SELECT idem.swap_table('swapped', 'SELECT 1 AS id UNION ALL TABLE swapped')$$);
SELECT count(*) FROM swapped;

-- Partitions count towards their root.
CREATE TABLE parted (id int, day date) PARTITION BY LIST (id);
CREATE TABLE part1 PARTITION OF parted FOR VALUES IN (1);
CREATE TABLE part2 (day date, id int);
ALTER TABLE parted ATTACH PARTITION part2 FOR VALUES IN (2);
INSERT INTO parted TABLE raw;
CREATE TABLE twin (LIKE parted) PARTITION BY LIST (id);
CREATE TABLE twin_all PARTITION OF twin DEFAULT;
SELECT verdict('UPDATE parted SET id = 3 - id');
SELECT verdict('INSERT INTO part1 TABLE raw');
SELECT verdict('DROP TABLE part1; CREATE TABLE part1 PARTITION OF parted FOR VALUES IN (1); INSERT INTO parted TABLE raw');
SELECT verdict('ALTER TABLE parted RENAME TO x; ALTER TABLE twin RENAME TO parted; ALTER TABLE x RENAME TO twin');

-- Tables that are made again go by their name.
SELECT verdict('DROP TABLE IF EXISTS "New"; CREATE TABLE "New" AS TABLE raw');
SELECT verdict('CREATE TABLE next AS SELECT id + 1 AS id, day FROM raw; DROP TABLE raw; ALTER TABLE next RENAME TO raw');
SELECT verdict('CREATE TABLE once AS TABLE raw');
CREATE MATERIALIZED VIEW total AS SELECT count(*) FROM t;
SELECT verdict('REFRESH MATERIALIZED VIEW total');
SELECT verdict('INSERT INTO t TABLE raw; REFRESH MATERIALIZED VIEW total');

-- Temporary tables and settings end as they would at a commit.
SELECT verdict('CREATE TEMP TABLE s ON COMMIT DROP AS TABLE raw; DELETE FROM t; INSERT INTO t TABLE s');
SELECT verdict('CREATE TEMP TABLE IF NOT EXISTS s (LIKE raw) ON COMMIT DELETE ROWS; INSERT INTO s TABLE raw; DELETE FROM t; INSERT INTO t TABLE s');
SELECT verdict('CREATE TEMP TABLE IF NOT EXISTS s (LIKE raw); INSERT INTO s TABLE raw; DELETE FROM t; INSERT INTO t TABLE s');
SELECT verdict('DELETE FROM t; SET search_path = pg_catalog'), current_setting('search_path');

-- idem's own tables are left out.
SELECT verdict($$SELECT idem.open_producer('verified')$$);
SELECT count(*) FROM idem.producers;

-- The caller's own work stays, at any isolation level.
BEGIN ISOLATION LEVEL SERIALIZABLE;
INSERT INTO audit VALUES ('mine');
SELECT verdict('UPDATE audit SET what = what || 1');
COMMIT;
TABLE audit;

-- Sorting only the rows written gives the same counts as sorting all (which a table lock asks for), also on disk.
CREATE TABLE big AS SELECT g % 8000 AS id FROM generate_series(1, 12000) g;
SET maintenance_work_mem = '1MB';
SELECT verdict(sql), verdict(sql) = verdict('LOCK big; ' || sql)
FROM (VALUES ('UPDATE big SET id = id + 1'), ('UPDATE big SET id = id'), ('DELETE FROM big WHERE id = (SELECT min(id) FROM big)')) v (sql);
SET temp_file_limit = 0;
SELECT verdict('UPDATE big SET id = id + 1 WHERE id < 7');
\set VERBOSITY sqlstate
SELECT verdict('UPDATE big SET id = id + 1');
\set VERBOSITY terse
RESET temp_file_limit;

-- The first run's errors are raised, and so are those of the second that say nothing about the script.
SELECT verdict('INSERT INTO keyed VALUES (1, 0)');
SELECT verdict('DELETE FROM absent');
SELECT verdict('DELETE FROM t; COMMIT');
SELECT verdict('DO $$ BEGIN IF EXISTS (TABLE t) THEN RAISE query_canceled; END IF; INSERT INTO t TABLE raw; END $$');
SELECT idem.verify(NULL);
SELECT idem.verify('');

-- Rows that live elsewhere
CREATE FOREIGN DATA WRAPPER regress_wrapper;
CREATE SERVER regress_server FOREIGN DATA WRAPPER regress_wrapper;
CREATE FOREIGN TABLE far (id int) SERVER regress_server;
SELECT verdict('INSERT INTO far VALUES (1)');
SELECT verdict('DO $$ BEGIN ALTER FOREIGN TABLE far ADD IF NOT EXISTS x int; END $$');
DROP FOREIGN DATA WRAPPER regress_wrapper CASCADE;

-- The caller must be able to read all of every table written; a grant on the parent will do.
CREATE ROLE regress_verifier;
GRANT USAGE ON SCHEMA idem, verified TO regress_verifier;
GRANT ALL ON parted, keyed TO regress_verifier;
GRANT INSERT, SELECT (id) ON t, stamped TO regress_verifier;
GRANT SELECT (day) ON stamped TO regress_verifier;
ALTER TABLE keyed ENABLE ROW LEVEL SECURITY;
CREATE POLICY positive ON keyed USING (n > 0);
SET ROLE regress_verifier;
SELECT verdict('INSERT INTO parted VALUES (1)');
SELECT verdict('INSERT INTO stamped VALUES (1) ON CONFLICT DO NOTHING');
SELECT verdict('INSERT INTO t VALUES (1)');
SELECT verdict('UPDATE keyed SET n = 1');
SELECT verdict('DELETE FROM raw');
RESET ROLE;

DROP SCHEMA verified CASCADE;
DROP OWNED BY regress_verifier;
DROP ROLE regress_verifier;
