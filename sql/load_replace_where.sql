-- replace_where
\i sql/include/loads.sql
CREATE TABLE stock (item int PRIMARY KEY, region text, n int, twice int GENERATED ALWAYS AS (n * 2) STORED, kind text DEFAULT 'new');
INSERT INTO stock (item, region, n) VALUES (1, 'EU', 1), (2, 'EU', 2), (3, 'US', 3), (4, NULL, 4);
CREATE TABLE regions AS SELECT 'EU' AS name;
CREATE FUNCTION pg_temp.load(predicate text, rows text) RETURNS text LANGUAGE sql AS $$
    SELECT pg_temp.try(format('replace_where(%L, %L, %L, params => %L)', 'stock', predicate,
                              'SELECT * FROM (VALUES ' || rows || ') v (item, region, n) WHERE item > 0', '{"region": "EU"}'))
$$;

SELECT pg_temp.load(predicate, $$(1, 'EU', 10), (5, 'EU', 5)$$) FROM unnest(ARRAY[
    $$region = 'EU'$$, $$stock.region = $3->>'region' -- mine$$, 'region IN (TABLE regions)', $$region = 'EU' OR item = 99$$]) predicate;
SELECT * FROM stock ORDER BY item;

-- A row for which the predicate is NULL is outside.
SELECT pg_temp.load($$region <> 'US'$$, $$(1, NULL, 1)$$);
SELECT pg_temp.load($$region = 'EU'$$, $$(3, 'EU', 1)$$);
SELECT pg_temp.load($$region = 'EU'$$, $$(0, 'EU', 1)$$);
SELECT pg_temp.load(predicate, $$(1, 'EU', 1)$$)
FROM unnest(ARRAY[NULL, '', 'item', 'colour = 1', 'false) OR (true', 'true; DROP TABLE stock', 'true LIMIT 1']) predicate;

-- Where a column that the source lacks decides, the written rows are checked.
SELECT pg_temp.load('twice >= 10', $$(1, 'EU', 11), (6, 'EU', 6)$$);
SELECT pg_temp.load('twice >= 10', $$(1, 'EU', 1)$$);
SELECT pg_temp.load($$kind = 'old'$$, $$(7, 'EU', 1)$$);
SELECT * FROM stock ORDER BY item;

SELECT pg_temp.load('true', $$(0, 'EU', 1)$$);
SELECT pg_temp.load('true', $$(3, 'US', 3)$$);
DROP TABLE stock, regions;
