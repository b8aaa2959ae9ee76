-- What a source may be, and how its columns reach the target.
\i sql/include/loads.sql
CREATE DOMAIN positive AS int CHECK (VALUE > 0);
CREATE TABLE t (id int PRIMARY KEY, code varchar(3), n positive, flags bit(2), tags varchar(2)[], span interval year, doc jsonb, day date);
CREATE FUNCTION pg_temp.load(source text, checks text[] = NULL) RETURNS text LANGUAGE sql AS $$
    SELECT pg_temp.try(format('replace_where(%L, %L, %L, checks => %L, params => %L)', 't', 'true', source, checks, '{"id": 1, "s": "''"}'))
$$;
CREATE TABLE "One Row" AS SELECT 1 AS id;
CREATE VIEW one AS TABLE "One Row";

SELECT pg_temp.load(source) FROM unnest(ARRAY[
    'one', ' ONE; ', 'public."One Row" -- the staging table', '/* ; */ TABLE one', '(SELECT 1 AS id);;',
    'WITH r AS (SELECT * FROM t) SELECT id FROM r ORDER BY code', $$SELECT ($3->>'id')::int AS id WHERE $1 IS NULL AND $2 IS NULL$$,
    CASE WHEN getdatabaseencoding() = 'UTF8' THEN convert_from('\xefbbbf', 'UTF8') ELSE '' END || 'one']) source;
SELECT pg_temp.load(source) FROM unnest(ARRAY[
    NULL, '', '-- nothing', 'missing', 'SELECT 1 AS id; SELECT 2 AS id', 'DELETE FROM t RETURNING id', 'SELECT 1 AS id INTO x',
    'WITH d AS (DELETE FROM t RETURNING id) TABLE d', 'SELECT id FROM t FOR UPDATE', 'COMMIT WORK', 'SELECT $4 AS id', 'SELECT FROM one',
    'SELECT 1', 'SELECT 1 AS id, 2 AS discount', 'SELECT 1 AS id, 2 AS xmin', 'SELECT 1 AS id, 2 AS id', 'SELECT 1 AS id, 2 AS day']) source;

-- Assignment casts; text is read as COPY reads it.
SELECT pg_temp.load($$SELECT 1.6 AS id, $3->>'s' AS code, ' 7 '::text AS n, '10'::varchar AS flags, '{ab,c}' AS tags,
                             '3' AS span, '{"a": 1}' AS doc, timestamptz '2026-05-12 08:00Z' AS day$$);
TABLE t;
SELECT pg_temp.load('SELECT 1 AS id, ' || bad) FROM unnest(ARRAY[
    $$'long' AS code$$, $$0 AS n$$, $$'' AS n$$, $$'101' AS flags$$, $$'{abc}' AS tags$$, $$'{' AS doc$$]) bad;

-- Checks see the values after the casts, and may hold subqueries.
SELECT pg_temp.load($$SELECT '1' AS id, NULL AS code$$, ARRAY[condition]) FROM unnest(ARRAY[
    'id + 1 = 2 -- cast', 't.id IN (TABLE one)', $$id = ($3->>'id')::int$$, 'id > 1', $$code <> ''$$, 'day IS NULL', 'id', 'sum(id) > 0',
    'true) OR (false', 'true, false', 'true FROM one', '', NULL]) condition;

-- It is evaluated once.
CREATE SEQUENCE calls;
SELECT pg_temp.load($$SELECT nextval('calls') AS id FROM generate_series(1, 3)$$, '{id > 0, id < 9}');
SELECT last_value FROM calls;

-- A parallel plan gives the same rows.
CREATE TABLE many AS SELECT generate_series(1, 5000) AS id;
SET parallel_setup_cost = 0;
SET parallel_tuple_cost = 0;
SET min_parallel_table_scan_size = 0;
SELECT pg_temp.load('many', '{id > 0}');
SELECT pg_temp.load('many', '{id <> 4000}');
SELECT count(*), sum(id) FROM t;

-- Targets that are none
SELECT pg_temp.try(format($$replace_where(%L, 'true', 'one')$$, target)) FROM unnest('{one,calls,pg_class,0,NULL}'::text[]) target;
BEGIN READ ONLY;
SELECT pg_temp.load('one');
ROLLBACK;

DROP VIEW one;
DROP TABLE t, "One Row", many;
DROP SEQUENCE calls;
DROP DOMAIN positive;
