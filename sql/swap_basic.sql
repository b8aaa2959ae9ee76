-- swap_partition and swap_table: results, arguments and transactions.
SET TimeZone = 'UTC';
SET DateStyle = 'ISO';
\set VERBOSITY terse
\pset format unaligned
\pset tuples_only on
CREATE SCHEMA swaps;
SET search_path = swaps;
CREATE TABLE sales (day date, id int CHECK (id > 0), total numeric NOT NULL DEFAULT 0, PRIMARY KEY (day, id)) PARTITION BY RANGE (day);
CREATE TABLE sales_11 PARTITION OF sales FOR VALUES FROM ('2026-05-11') TO ('2026-05-12');
CREATE TABLE sales_12 PARTITION OF sales FOR VALUES FROM ('2026-05-12') TO ('2026-05-13');
INSERT INTO sales SELECT day, id FROM unnest('{2026-05-11,2026-05-12}'::date[]) day, generate_series(1, 3) id;
CREATE VIEW content AS SELECT day, array_agg(id ORDER BY id) FROM sales GROUP BY day ORDER BY day;

-- Through the parent, through the leaf, and with a leaf that is missing.
SELECT idem.swap_partition('sales', '2026-05-12', 'SELECT $1 AS day, generate_series(4, 5) AS id');
SELECT idem.swap_partition('sales_11', '2026-05-11', $$ SELECT $1 AS day, ($3->>'id')::int AS id $$, params => '{"id": 7}');
SELECT idem.swap_partition('sales', '2026-05-14', 'SELECT $1 AS day, 1 AS id');
SELECT idem.swap_table('sales_12', 'SELECT day, id + 10 AS id FROM sales_12');
TABLE content;

-- Bad rows change nothing.
SELECT idem.swap_partition('sales', '2026-05-12', 'SELECT $2 AS day, 1 AS id');
SELECT idem.swap_table('sales_12', $$ SELECT '2026-05-11' AS day, 1 AS id $$);
SELECT idem.swap_partition('sales', '2026-05-12', 'SELECT $1 AS day, -1 AS id');
SELECT idem.swap_partition('sales', '2026-05-12', 'SELECT $1 AS day, NULL AS id');
SELECT idem.swap_partition('sales', '2026-05-12', 'SELECT $1 AS day, 1 AS id, NULL AS total');
SELECT idem.swap_partition('sales', '2026-05-12', 'SELECT $1 AS day, 1 AS id', checks => '{id > 1}');
SELECT idem.swap_partition('sales', NULL, 'sales');
TABLE content;

-- An empty source.
SELECT idem.swap_partition('sales', '2026-05-14', 'TABLE sales LIMIT 0');
SELECT idem.swap_partition('sales', '2026-05-14', 'TABLE sales LIMIT 0', on_empty => 'keep');
SELECT idem.swap_partition('sales', '2026-05-14', 'TABLE sales LIMIT 0', on_empty => 'clear');
SELECT idem.swap_partition('sales', '2026-05-14', 'TABLE sales LIMIT 0');

-- Repeated keys end as in a replace, also when they do not fit in memory.
SELECT idem.swap_partition('sales', '2026-05-12', $$ SELECT $1 AS day, unnest('{2,1,2,2}'::int[]) AS id $$);
SELECT idem.swap_partition('sales', '2026-05-12', 'SELECT $1 AS day, 1 AS id, generate_series(1, 2) AS total');
CREATE TABLE words (id int PRIMARY KEY, word text UNIQUE);
SET maintenance_work_mem = '1MB';
SELECT idem.swap_table('words', 'SELECT g % 20000 AS id, md5((g % 20000)::text) AS word FROM generate_series(1, 30000) g');
RESET maintenance_work_mem;
SELECT idem.replace_where('words', 'true', 'SELECT g AS id, md5(g::text) AS word FROM generate_series(0, 19999) g') -> 'unchanged';
SELECT idem.swap_table('words', $$ SELECT generate_series(1, 2) AS id, 'same' AS word $$);
SELECT idem.swap_table('words', $$ SELECT unnest('{1,1,2}'::int[]) AS id, 'same' AS word $$);
CREATE TABLE bag (n int);
SELECT idem.swap_table('bag', 'SELECT 1 AS n FROM generate_series(1, 2)');

-- Several swaps and plain writes in one transaction, with savepoints.
BEGIN;
INSERT INTO sales VALUES ('2026-05-12', 3);
SELECT idem.swap_table('sales_12', 'SELECT day, id + 10 AS id FROM sales_12') -> 'deleted';
INSERT INTO sales VALUES ('2026-05-12', 4);
SAVEPOINT s;
SELECT idem.swap_table('sales_12', 'SELECT day, id + 100 AS id FROM sales_12') -> 'deleted';
TABLE content;
ROLLBACK TO s;
SELECT idem.swap_table('sales_12', 'SELECT day, id + 200 AS id FROM sales_12') -> 'deleted';
DELETE FROM sales WHERE id = 211;
COMMIT;
BEGIN;
SELECT idem.swap_partition('sales', '2026-05-12', 'SELECT $1 AS day, 1 AS id') -> 'deleted';
ROLLBACK;
SET enable_seqscan = off;
TABLE content;
RESET enable_seqscan;

-- A day of 23 hours, values, integers, a lower level, and a column that its default supplies.
CREATE TABLE events (at timestamptz) PARTITION BY RANGE (at);
SELECT idem.swap_partition('events', '2026-03-29', $$ SELECT generate_series($1, $2 - interval '1 s', '1 hour') AS at $$, time_zone => 'Europe/Berlin');
CREATE TABLE stock (region text DEFAULT 'EU', item int) PARTITION BY LIST (region);
CREATE TABLE stock_us PARTITION OF stock FOR VALUES IN ('US') PARTITION BY RANGE (item);
SELECT idem.swap_partition('stock', 'EU', 'SELECT 1 AS item');
SELECT idem.swap_partition('stock', 'UK', 'SELECT 1 AS item');
SELECT idem.swap_partition('stock_us', '[0,10)', $$ SELECT 'US' AS region, 2 AS item $$);
SELECT idem.swap_partition('stock_us', '[0,10)', $$ SELECT 'EU' AS region, 2 AS item $$);
SELECT tableoid::regclass, * FROM stock ORDER BY item;

-- The partitions at the ends of an integer type are open, and yet hold one value.
CREATE TABLE ends (n smallint) PARTITION BY RANGE (n);
CREATE TABLE ends_low PARTITION OF ends FOR VALUES FROM (MINVALUE) TO (-32767);
SELECT idem.swap_partition('ends', key, 'SELECT $1 AS n') -> 'inserted' FROM unnest('{-32768,32767}'::text[]) key;

-- A parallel source, unless a constraint could not run beside it.
CREATE FUNCTION careful(int) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN RETURN 1 / $1 >= 0; EXCEPTION WHEN OTHERS THEN RETURN true; END $$;
CREATE TABLE copy (id int, word text);
SET parallel_setup_cost = 0;
SET parallel_tuple_cost = 0;
SET min_parallel_table_scan_size = 0;
SELECT idem.swap_table('copy', 'SELECT id, repeat(word, CASE id WHEN 1 THEN 100000 ELSE 1 END) AS word FROM words') -> 'inserted';
ALTER TABLE copy ADD CHECK (careful(id)) NOT VALID;
SELECT idem.swap_table('copy', 'words') -> 'inserted';

-- No side table is left.
SELECT count(*) FROM pg_class WHERE relname LIKE 'pg\_temp\_%' AND relnamespace = 'swaps'::regnamespace;
SET client_min_messages = warning;
DROP SCHEMA swaps CASCADE;
