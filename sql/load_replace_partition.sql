-- replace_partition
\i sql/include/loads.sql
CREATE TABLE sales (day date, shop int, total numeric, id serial, loaded_at timestamptz DEFAULT clock_timestamp(), PRIMARY KEY (day, shop));
INSERT INTO sales (day, shop, total) VALUES ('2026-05-11', 1, 5), ('2026-05-13', 1, 6);
CREATE FUNCTION pg_temp.load(rows text, on_empty text = 'error') RETURNS text LANGUAGE sql AS $$
    SELECT replace(pg_temp.try(format('replace_partition(%L, %L, %L, %L, %L)', 'sales', '2026-05-12',
        'SELECT $1 AS day, * FROM (VALUES ' || rows || ') v (shop, total) WHERE shop IS DISTINCT FROM 0', 'day', on_empty)),
        'to=2026-05-13 from=2026-05-12 ', '')
$$;

SELECT idem.replace_partition('sales', '2026-05-12', 'SELECT $1 AS day, n AS shop, n * 10 AS total FROM generate_series(1, 3) n', 'day');

-- A rerun writes nothing, and takes no transaction id.
CREATE TABLE earlier AS SELECT ctid AS place, xmin AS version, * FROM sales;
BEGIN;
SELECT pg_temp.load('(3, 30), (1, 10), (2, 20), (1, 10)');
SELECT pg_current_xact_id_if_assigned();
COMMIT;
SELECT count(*) FROM sales s JOIN earlier e ON s.ctid = e.place AND s.xmin = e.version AND s.xmax = '0';

-- Values compare as stored.  Columns that the source lacks are left alone.
SELECT pg_temp.load('(1, 10.0), (2, NULL), (4, 40)');
SELECT day, shop, s.total, s.id, s.loaded_at = e.loaded_at FROM sales s LEFT JOIN earlier e USING (day, shop) ORDER BY 1, 2;

-- Refusals change nothing.
SELECT pg_temp.load('(1, 10), (1, 11)');
SELECT pg_temp.load('(1, 10), (NULL, 11)');
SELECT pg_temp.load('(0, 0)', word) FROM unnest('{error," KEEP ",wipe,NULL}'::text[]) word;
SELECT pg_temp.try(format($$replace_partition('sales', '2026-05-12', %L, 'day')$$, source))
FROM unnest(ARRAY['SELECT $2 AS day, 1 AS shop', 'SELECT $1 - 1 AS day, 1 AS shop', 'SELECT NULL AS day, 1 AS shop', 'SELECT 1 AS shop']) source;
SELECT count(*), sum(total) FROM sales;
SELECT pg_temp.load('(0, 0)', 'clear');
SELECT pg_temp.load('(0, 0)');

-- Without a key, rows pair by content and repeats count.
CREATE TABLE notes (day date, body json, at point);
SELECT pg_temp.try(format($$replace_partition('notes', '2026', %L, 'day')$$,
                   format($$SELECT $1 AS day, b::json AS body, point(1, 2) AS at FROM unnest(%L::text[]) b$$, bodies)))
FROM (VALUES (ARRAY['1', '1', '1', NULL]), (ARRAY[NULL, '1', '1', '1']), (ARRAY['1', '1 ', NULL, NULL])) v (bodies);
SELECT quote_nullable(body) FROM notes ORDER BY body::text COLLATE "C";

-- The key is the first that the source supplies whole.  A nullable, partial or expression index is none.
CREATE TABLE people (id serial PRIMARY KEY, day date, nick text UNIQUE, mail text NOT NULL, phone int NOT NULL);
CREATE UNIQUE INDEX ON people (phone) WHERE phone > 0;
CREATE UNIQUE INDEX ON people (abs(phone));
CREATE UNIQUE INDEX ON people (mail);
CREATE UNIQUE INDEX ON people (phone);
INSERT INTO people (day, nick, mail, phone) VALUES ('2026-05-12', 'a', 'a@', 1), ('2026-05-12', 'b', 'b@', 2), ('2025-01-01', 'z', 'z@', 9);
-- Deletes come first, so a unique value can move to another row.
SELECT pg_temp.try($$replace_partition('people', '2026', 'SELECT $1 AS day, ''b'' AS nick, ''a@'' AS mail, 2 AS phone', 'day')$$);
SELECT pg_temp.try($$replace_partition('people', '2026', 'SELECT $1 AS day, ''y'' AS nick, ''z@'' AS mail, 3 AS phone', 'day')$$);
SELECT * FROM people ORDER BY id;

-- Keys are equal as their index has it.
CREATE TABLE prices (day date, price numeric, weight float8, code bpchar, n int, PRIMARY KEY (price, weight, code));
SELECT pg_temp.try(format($$replace_partition('prices', '2026', %L, 'day')$$,
                   'SELECT $1 AS day, * FROM (VALUES ' || rows || ') v (price, weight, code, n)'))
FROM unnest(ARRAY[$$(1.0, '0', 'a', 1)$$, $$(1.00, '-0', 'a ', 1)$$, $$(1.0, '0', 'a', 1), (1.00, '0', 'a', 1)$$]) rows;
SELECT price, weight, octet_length(code) FROM prices;

DROP TABLE sales, earlier, notes, people, prices;
