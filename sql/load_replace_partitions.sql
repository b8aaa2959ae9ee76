-- replace_partitions
\i sql/include/loads.sql
CREATE TABLE t (day date, at timestamptz, shop int, region varchar(5), path int[], n int);
INSERT INTO t SELECT d, d, d - '2026-01-01', 'r' || (d - '2026-01-01') % 3, ARRAY[d - '2026-01-01'], 0
FROM (SELECT date '2026-01-01' + generate_series(0, 364)) days (d);
CREATE TABLE original AS TABLE t;

-- Shows the result, and the rows that remain, and undoes the load.
CREATE FUNCTION pg_temp.load(col text, rows text, grain text = NULL, zone text = NULL) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    result text = pg_temp.try(format('replace_partitions(%L, %L, %L, %L, time_zone => %L)', 't',
                                     'SELECT * FROM original ' || rows, grain, col, zone));
BEGIN
    result = regexp_replace(result, '\[.{200,}\]', '[...]') || ' rows=' || (SELECT count(*) FROM t);
    TRUNCATE t;
    INSERT INTO t TABLE original;
    RETURN result;
END $$;

SELECT grain, pg_temp.load('day', 'WHERE shop IN (0, 40, 41) ORDER BY shop DESC', grain)
FROM unnest('{NULL,day," Week ",month,year,hour,fortnight}'::text[]) grain;
SELECT grain, pg_temp.load('at', 'WHERE shop IN (0, 180)', grain, 'America/New_York') FROM unnest('{hour,day,month,NULL}'::text[]) grain;
SELECT col, pg_temp.load(col, 'WHERE shop IN (10, 9, 100)') FROM unnest('{shop,region,path}'::text[]) col;
SELECT pg_temp.load('shop', '', 'day');
SELECT pg_temp.load('day', 'WHERE false');

-- More gaps than the scan's predicate has room for: the days between stay.
SELECT pg_temp.load('day', 'WHERE shop % 2 = 0');
SELECT pg_temp.load('shop', 'WHERE shop <> 5');

-- Rows that lie in no slice, and too many slices
SELECT pg_temp.try(format($$replace_partitions('t', %L, partition_by => %L)$$, source, col)) FROM (VALUES
    ('day', 'SELECT NULL AS day'), ('day', $$SELECT 'infinity' AS day$$), ('day', 'SELECT 1 AS n'),
    ('shop', 'SELECT generate_series(1, 10001) AS shop')) v (col, source);

-- As many as are allowed need few locks.
BEGIN;
SELECT jsonb_array_length(idem.replace_partitions('t', 'SELECT n * 1000 AS shop FROM generate_series(1, 10000) n', partition_by => 'shop')->'partitions');
SELECT count(*) < 300 FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid();
ROLLBACK;

DROP TABLE t, original;
