\set VERBOSITY terse
\pset format unaligned
\pset tuples_only on
SET TimeZone = 'UTC';
CREATE SCHEMA incremental_load;
SET search_path = incremental_load;

-- Any transaction in the background makes the next load read further back.
-- This repeats a load until that is over, and gives the first call's result.
CREATE PROCEDURE load(target regclass, source text, cursor_by text, lookback text = NULL, params jsonb = NULL,
                      INOUT result jsonb = NULL) LANGUAGE plpgsql AS $$
BEGIN
    result := idem.load_incremental(target, source, cursor_by, lookback => lookback, params => params) - 'deleted';
    FOR i IN 1..3000 LOOP
        COMMIT;
        EXIT WHEN NOT EXISTS (SELECT FROM idem._cursor_notes n WHERE n.target = load.target AND stages NOT IN ('{}', '{s}'));
        PERFORM pg_sleep(0.01), idem.load_incremental(target, source, cursor_by, params => params);
    END LOOP;
END $$;

CREATE TABLE raw (id int PRIMARY KEY, note text, at timestamptz);
CREATE TABLE clean (LIKE raw INCLUDING INDEXES);

-- Nothing yet, a first load, and a rerun that reads only the tie.
CALL load('clean', 'raw', 'at');
INSERT INTO raw SELECT g, 'new', timestamptz '2020-05-12' + g * interval '1 hour' FROM generate_series(1, 10) g;
CALL load('clean', 'raw', 'at');
SELECT xmin AS noted_by FROM idem._cursor_notes WHERE target = 'clean'::regclass \gset
CALL load('clean', 'raw', ' AT ');
SELECT 'notes untouched', xmin = :'noted_by' FROM idem._cursor_notes WHERE target = 'clean'::regclass;

-- A tie, a later row and an update; a late row needs a lookback.
INSERT INTO raw VALUES (11, 'tie', '2020-05-12 10:00'), (12, 'later', '2020-05-12 11:00'), (13, 'late', '2020-05-12 09:30');
UPDATE raw SET note = 'changed', at = '2020-05-12 12:00' WHERE id = 1;
CALL load('clean', 'raw', 'at');
CALL load('clean', 'raw', 'at', '2 hours 29 minutes');
CALL load('clean', 'raw', 'at', '2.5 hours');
SELECT 'differences', count(*) FROM (TABLE raw EXCEPT TABLE clean) d;

-- The cursor is the version.
UPDATE raw SET note = 'older', at = '2020-05-12 11:30' WHERE id = 1;
CALL load('clean', 'raw', 'at', '1 hour');
SELECT note FROM clean WHERE id = 1;
UPDATE raw SET note = 'changed', at = '2020-05-12 12:00' WHERE id = 1;

-- A NULL cursor gets past the filter, and checks see only the rows that are read.
INSERT INTO raw VALUES (14, 'no time', NULL);
SELECT idem.load_incremental('clean', 'raw', 'at');
\echo :SQLSTATE
DELETE FROM raw WHERE id = 14;
SELECT idem.load_incremental('clean', 'raw', 'at', checks => '{id = 1}') ->> 'read';
SELECT idem.load_incremental('clean', 'raw', 'at', checks => '{id <> 1}');
\echo :SQLSTATE

-- A rolled-back load leaves no note behind.
INSERT INTO raw VALUES (14, 'a', '2020-05-12 13:00'), (15, 'b', '2020-05-12 14:00');
BEGIN;
SELECT idem.load_incremental('clean', 'raw', 'at') ->> 'inserted';
ROLLBACK;
CALL load('clean', 'raw', 'at');

-- A target that lost its newest rows, all rows, or its notes, or was made again.
DELETE FROM clean WHERE at > '2020-05-12 11:00';
CALL load('clean', 'raw', 'at');
TRUNCATE clean;
CALL load('clean', 'raw', 'at');
DELETE FROM idem._cursor_notes WHERE target = 'clean'::regclass;
CALL load('clean', 'raw', 'at');
SELECT 'clean'::regclass::oid AS dropped \gset
DROP TABLE clean;
CREATE TABLE clean (LIKE raw INCLUDING INDEXES);
INSERT INTO clean SELECT * FROM raw WHERE id = 15;
CALL load('clean', 'raw', 'at');
SELECT 'notes of the dropped table', count(*) FROM idem._cursor_notes WHERE target = :dropped;

-- Each source has its own notes, also where only a parameter differs; a parameter that it does not use makes no other source.
TRUNCATE clean;
\set half '''SELECT * FROM raw WHERE id % 2 = ($3->>0)::int'''
CALL load('clean', :half, 'at', params => '[1]');
CALL load('clean', :half, 'at', params => '[0]');
INSERT INTO raw VALUES (16, 'even', '2020-05-12 15:00'), (17, 'odd', '2020-05-12 16:00');
CALL load('clean', :half, 'at', params => '[1]');
CALL load('clean', :half, 'at', params => '[0]');
TRUNCATE clean;
CALL load('clean', :half, 'at', params => '[1]');
CALL load('clean', :half, 'at', params => '[0]');
CALL load('clean', 'raw', 'at', params => '1');
CALL load('clean', 'raw', 'at', params => '2');
CALL load('clean', 'raw', 'id');

-- Notes read the same under any settings.
SET DateStyle = 'SQL, DMY';
SET TimeZone = 'Asia/Kolkata';
INSERT INTO raw VALUES (18, 'a', '2020-06-01 00:00+00'), (19, 'b', '2020-06-02 00:00+00');
CALL load('clean', 'raw', 'at');
SET DateStyle = 'SQL, MDY';
SET TimeZone = 'UTC';
CALL load('clean', 'raw', 'at');
RESET DateStyle;

-- The filter uses the source's index.
CREATE TABLE big AS SELECT g AS id, g::bigint AS "Seq No" FROM generate_series(1, 20000) g;
CREATE INDEX ON big ("Seq No");
ANALYZE big;
CREATE TABLE big_copy (id int PRIMARY KEY, "Seq No" bigint) PARTITION BY HASH (id);
CREATE TABLE big_copy_0 PARTITION OF big_copy FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE big_copy_1 PARTITION OF big_copy FOR VALUES WITH (MODULUS 2, REMAINDER 1);
CALL load('big_copy', 'big', '"Seq No"');
BEGIN;
SELECT pg_stat_get_xact_numscans('big'::regclass) AS scans \gset
SELECT idem.load_incremental('big_copy', 'big', '"Seq No"', lookback => '9') ->> 'read';
SELECT 'full scans', pg_stat_get_xact_numscans('big'::regclass) - :scans;
COMMIT;

-- Every kind of cursor: three rows, then a rerun with a lookback that reaches the second.
CREATE DOMAIN positive AS int CHECK (VALUE > 0);
CREATE TYPE size AS ENUM ('small', 'medium', 'large');
CREATE PROCEDURE try(type text, cursors text[], lookback text, INOUT result text = NULL) LANGUAGE plpgsql AS $$
DECLARE
    summary jsonb;
BEGIN
    EXECUTE format('CREATE TABLE s (id int UNIQUE, c %s); CREATE TABLE t (LIKE s, PRIMARY KEY (id))', type);
    EXECUTE format('INSERT INTO s SELECT n, c::%s FROM unnest($1) WITH ORDINALITY u (c, n)', type) USING cursors;
    CALL load('t', 's', 'c', result => summary);
    CALL load('t', 's', 'c', lookback, result => summary);
    result := format('%s: read %s, cursor %s', type, summary -> 'read', summary -> 'cursor');
    DROP TABLE s, t;
END $$;
CALL try('date', '{2020-01-01,2020-01-02,2020-01-05}', '3 days');
CALL try('date', '{2020-01-01,2020-01-02,2020-01-05}', ' 3 ');
CALL try('date', '{2020-01-01,2020-01-04,2020-01-05}', '1 hour');
CALL try('timestamp(0)', '{2020-01-31,2020-02-01,2020-03-01}', '1 month');
CALL try('timestamptz', '{2020-01-01,2020-01-02,2020-01-02}', '0');
CALL try('smallint', '{1,2,5}', '3');
CALL try('int', '{1,2,5}', '2.5');
CALL try('bigint', '{1,9223372036854774807,9223372036854775807}', '1e3');
CALL try('numeric', '{1.24,1.25,1.50}', '0.25');
CALL try('real', '{1,1.25,1.5}', '0.25');
CALL try('float8', '{1,1.25,1.5}', '0.25');
CALL try('positive', '{1,2,5}', '3');
-- A lookback past the type's or domain's range reads all three.
CALL try('smallint', '{-32768,0,1}', '100000');
CALL try('bigint', '{-9223372036854775808,0,1}', '1e30');
CALL try('real', '{-Infinity,0,1}', '1e400');
CALL try('positive', '{1,2,5}', '10');
-- Any type with an order does without one.
CALL try('varchar(5) COLLATE "C"', '{B,a,it''s}', NULL);
CALL try('size', '{small,large,medium}', NULL);
CALL try('pg_lsn', '{0/1,0/2,1/0}', NULL);
CALL try('uuid', '{00000000-0000-7000-8000-000000000001,00000000-0000-7000-8000-000000000002}', NULL);
CALL try('int[]', '{"{1,2}","{1,3}"}', NULL);

-- Notes that their type no longer reads are dropped, and the source is read once more.
CREATE TYPE stamp AS (size size);
CREATE TABLE stamped (id int PRIMARY KEY, c stamp);
CREATE TABLE stamped_copy (LIKE stamped INCLUDING INDEXES);
INSERT INTO stamped VALUES (1, '(small)'), (2, '(medium)');
CALL load('stamped_copy', 'stamped', 'c');
ALTER TYPE size RENAME VALUE 'medium' TO 'middling';
CALL load('stamped_copy', 'stamped', 'c');
ALTER TYPE stamp ADD ATTRIBUTE n int;
CALL load('stamped_copy', 'stamped', 'c');
CALL load('stamped_copy', 'stamped', 'c');

-- Bad arguments, refused also while the target is empty.
CREATE TABLE kinds (id int PRIMARY KEY, day date, at timestamp, name text, doc json);
CREATE FUNCTION refusal(cursor_by text, lookback text = NULL, source text = 'kinds') RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN idem.load_incremental('kinds', source, cursor_by, lookback => lookback);
EXCEPTION WHEN OTHERS THEN
    RETURN SQLSTATE || ' ' || SQLERRM;
END $$;
SELECT refusal(c) FROM unnest('{NULL,missing,doc}'::text[]) c;
SELECT refusal('at', source => 'SELECT id FROM kinds');
SELECT refusal('at', l) FROM unnest('{soon,"",60,-1 hour}'::text[]) l;
SELECT refusal('day', l) FROM unnest('{-1,9999 years}'::text[]) l;
SELECT refusal('id', l) FROM unnest('{1 hour,-1,NaN,Infinity}'::text[]) l;
SELECT refusal('name', '1');

-- An ordinary role needs nothing but its tables, whatever its path holds, and cannot read the notes.
CREATE ROLE regress_incremental;
GRANT USAGE ON SCHEMA idem, incremental_load TO regress_incremental;
GRANT SELECT, INSERT, UPDATE ON clean TO regress_incremental;
CREATE FUNCTION trap(timestamptz, timestamptz) RETURNS boolean LANGUAGE sql AS 'SELECT 1 / 0 = 1';
CREATE OPERATOR >= (FUNCTION = trap, LEFTARG = timestamptz, RIGHTARG = timestamptz);
SET search_path = incremental_load, pg_catalog;
SET ROLE regress_incremental;
SELECT idem.load_incremental('clean', 'raw', 'at');
RESET ROLE;
GRANT SELECT ON raw TO regress_incremental;
SET ROLE regress_incremental;
SELECT idem.load_incremental('clean', 'raw', 'at') ->> 'read';
SELECT idem.load_incremental('clean', 'raw', 'at') ->> 'status';
SELECT idem.load_incremental('clean', 'raw', 'at') ->> 'status';
TABLE idem._cursor_notes;
RESET ROLE;

-- A temporary target in a read-only transaction.
CREATE TEMP TABLE scratch (LIKE raw INCLUDING INDEXES);
BEGIN READ ONLY;
SELECT idem.load_incremental('scratch', 'raw', 'at') ->> 'inserted';
COMMIT;

-- A cursor whose type is a domain over an enum
CREATE TYPE stage AS ENUM ('made', 'paid');
CREATE DOMAIN known_stage AS stage;
CREATE TABLE stages (stage known_stage PRIMARY KEY);
SELECT idem.load_incremental('stages', 'SELECT unnest(enum_range(NULL::stage)) AS stage', 'stage') ->> 'inserted'
FROM generate_series(1, 3);

-- Sources that never come again do not pile up.
INSERT INTO idem._cursor_notes SELECT 'scratch'::regclass, g, '{}', '{}', '{}', '2020-01-01' FROM generate_series(1, 1200) g;
SELECT idem.load_incremental('scratch', 'raw', 'at') ->> 'inserted';
SELECT count(*), count(*) FILTER (WHERE cursors <> '{}') FROM idem._cursor_notes WHERE target = 'scratch'::regclass;

SET client_min_messages = warning;
DROP SCHEMA incremental_load CASCADE;
DROP OWNED BY regress_incremental;
DROP ROLE regress_incremental;
DELETE FROM idem._cursor_notes;
