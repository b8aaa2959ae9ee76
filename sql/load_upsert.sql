-- upsert
\i sql/include/loads.sql
CREATE TABLE t (id int PRIMARY KEY, name text NOT NULL, v int, serial_number serial, doc json);
CREATE FUNCTION pg_temp.load(rows text, options text = '', columns text = 'id, name, v') RETURNS text LANGUAGE sql AS $$
    SELECT pg_temp.try(format('upsert(%L, %L %s)', 't', format('SELECT * FROM (VALUES %s) v (%s)', rows, columns), options))
$$;

-- The first row wins, in the table or else in the source.
SELECT pg_temp.load($$(1, 'a', 1), (2, 'b', 1), (1, 'late', 2)$$, $$, on_conflict => ' Ignore'$$);
SELECT pg_temp.load($$(2, 'late', 2), (3, 'c', NULL)$$, $$, on_conflict => 'ignore'$$);

-- The source wins.  Unchanged rows are neither written nor locked, and updates burn no serial numbers.
SELECT pg_temp.load($$(1, 'a', 1), (2, 'B', 1), (2, 'B', 1), (4, 'd', 1)$$);
SELECT id, name, v, serial_number, xmax FROM t ORDER BY id;
SELECT pg_temp.load($$(1, 'x', 1), (1, 'y', 1)$$);
SELECT pg_temp.load('(1, 5)', columns => 'id, v');
SELECT pg_temp.load('(9, 5)', columns => 'id, v');
SELECT pg_temp.try($$upsert('t', 'SELECT 1 AS id WHERE false')$$);

-- The newest wins: a tie with the stored row goes to the source, and a stored NULL is the oldest.
SELECT pg_temp.load($$(1, 'older', 4), (2, 'tie', 1), (3, 'any', -1), (4, 'x', 2), (4, 'y', 2), (4, 'the newest, and longer', 3)$$,
                    $$, version_by => 'V'$$);
SELECT pg_temp.load($$(4, 'x', 9), (4, 'z', 1), (4, 'y', 9)$$, $$, version_by => 'v'$$);
SELECT pg_temp.load($$(4, 'x', NULL)$$, $$, version_by => 'v'$$);
SELECT id, name, v FROM t ORDER BY id;

-- A change feed: an old delete, a new one, one of a key that is not there, and a row that comes back.
SELECT pg_temp.load($$(1, NULL, 4, 'd'), (2, 'tie', 1, 'd'), (7, NULL, 1, 'd'), (3, NULL, 1, 'd'), (3, 'back', 2, NULL)$$,
                    $$, version_by => 'v', delete_when => 'op = ''d'''$$, 'id, name, v, op');
SELECT pg_temp.load($$(3, 'back', 2, 'd'), (3, 'back', 2, 'u')$$, $$, delete_when => 'op = ''d'''$$, 'id, name, v, op');
SELECT pg_temp.load($$(3, 'back', 2, 'd')$$, $$, delete_when => 'v > 1'$$, 'id, name, v, op');
SELECT id, name, v FROM t ORDER BY id;

SELECT pg_temp.load($$(1, 'a', 1, '1'::json)$$, ', ' || options, 'id, name, v, doc') FROM unnest(ARRAY[
    $$on_conflict => 'merge'$$, 'on_conflict => NULL', $$on_conflict => 'ignore', version_by => 'v'$$,
    $$on_conflict => 'ignore', delete_when => 'true'$$, $$version_by => 'doc'$$, $$version_by => 'serial_number'$$,
    $$version_by => 'nope'$$, $$key => '{name}'$$, $$key => '{id,name}'$$, $$key => '{NULL}'$$, $$checks => '{v > 1}'$$]) options;
SELECT pg_temp.load($$('a')$$, columns => 'name');

-- Another key, in any order, whose index has another collation
CREATE TABLE u ("Shop" text, item numeric, n int);
CREATE UNIQUE INDEX ON u (item, "Shop" COLLATE "C") INCLUDE (n);
SELECT pg_temp.try(format('upsert(%L, %L, %L)', 'u', source, key)) FROM (VALUES
    ($$SELECT 'a' AS "Shop", 1.0 AS item, 1 AS n$$, ARRAY['"Shop"', 'item']),
    ($$SELECT 'a' AS "Shop", 1.00 AS item, 1 AS n$$, ARRAY['ITEM', '"Shop"']),
    ($$SELECT 'a' AS "Shop", NULL AS item$$, ARRAY['item', '"Shop"']),
    ($$SELECT 'a' AS "Shop", 1 AS item$$, ARRAY['item', 'Shop']),
    ($$SELECT 'a' AS "Shop", 1 AS item$$, NULL)) v (source, key);
TABLE u;

-- A source that starts as the table does, and then repeats a key
CREATE TABLE twice (id int PRIMARY KEY, v int, note text);
INSERT INTO twice VALUES (1, 1, ''), (2, 1, '');
SELECT pg_temp.try(format('upsert(%L, %L, version_by => %L)', 'twice', 'TABLE twice UNION ALL VALUES ' || rows, version))
FROM (VALUES ($$(1, 1, '')$$, NULL), ($$(1, 2, '')$$, NULL), ($$(1, 2, 'longer than the first'), (2, 0, '')$$, 'v')) v (rows, version);
SELECT * FROM twice ORDER BY id;

-- A write fails and is tried again.  At some of these sizes the source fits in memory only until it is indexed.
CREATE TABLE filled AS SELECT id, id AS email, '' AS note FROM generate_series(1, 930) id;
ALTER TABLE filled ADD PRIMARY KEY (id), ADD UNIQUE (email);
SELECT DISTINCT left(pg_temp.try(format('upsert(%L, %L)', 'filled', $$
    SELECT id, CASE id WHEN 7 THEN 800 ELSE id END AS email, repeat('x', 1100) AS note FROM generate_series(1, 930) id $$)), 5)
FROM generate_series(1100, 1200, 4) kb WHERE set_config('maintenance_work_mem', kb::text, true) <> '';

-- A longer version keeps its turn among the inserts.
CREATE TABLE numbered (n serial, LIKE twice INCLUDING ALL);
SELECT pg_temp.try(format('upsert(%L, %L, version_by => %L)', 'numbered',
                          $$SELECT * FROM (VALUES (1, 1, ''), (1, 2, 'longer than the first'), (2, 1, '')) s (id, v, note)$$, 'v'));
SELECT n, id, v FROM numbered ORDER BY n;

-- While a key is deferred, the stored rows may repeat it as the source does.
CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE INITIALLY DEFERRED, note text);
BEGIN;
INSERT INTO deferred VALUES (1, 'a'), (1, 'b');
SELECT pg_temp.try($$upsert('deferred', 'TABLE deferred')$$);
UPDATE deferred SET note = 'a';
SELECT pg_temp.try($$replace_where('deferred', 'true', 'TABLE deferred')$$);
COMMIT;

-- A spilled batch that is a small part of its table
CREATE TABLE wide AS SELECT generate_series(1, 30000) AS id, '' AS note;
ALTER TABLE wide ADD PRIMARY KEY (id);
ANALYZE wide;
SET maintenance_work_mem = '1MB';
SELECT pg_temp.try($$upsert('wide', 'SELECT id * 30 AS id, repeat(''x'', 2000) AS note FROM generate_series(1, 1100) id')$$);
RESET maintenance_work_mem;

-- A small batch reads a few rows of a large table.
CREATE TABLE large AS SELECT generate_series(1, 20000) AS id, 0 AS n;
ALTER TABLE large ADD PRIMARY KEY (id);
BEGIN;
SELECT pg_stat_get_xact_tuples_returned('large'::regclass) AS scanned \gset
SELECT pg_temp.try($$upsert('large', 'SELECT id * 5000 AS id, 1 AS n FROM generate_series(1, 5) id')$$);
SELECT pg_stat_get_xact_tuples_returned('large'::regclass) - :scanned;
COMMIT;

DROP TABLE t, u, twice, filled, numbered, deferred, wide, large;
