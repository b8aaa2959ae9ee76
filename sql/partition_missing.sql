-- Partitions that a load makes.
SET TimeZone = 'UTC';
SET DateStyle = 'ISO';
CREATE SCHEMA made;
SET search_path = made;
CREATE FUNCTION leaves(regclass) RETURNS TABLE (name text, bound text) LANGUAGE sql AS $$
    SELECT relname, pg_get_expr(relpartbound, oid) FROM pg_partition_tree($1) JOIN pg_class ON oid = relid
    WHERE isleaf ORDER BY relname COLLATE "C" $$;
CREATE FUNCTION put(target regclass, key text, zone text = NULL) RETURNS int LANGUAGE sql AS $$
    SELECT (idem.replace_partition(target, key, 'SELECT $1 AS k', time_zone => zone) ->> 'inserted')::int $$;

-- As wide as the slice, then as the neighbour: months, before and after, and several at once.
CREATE TABLE months (k date) PARTITION BY RANGE (k);
SELECT put('months', '2024-02'), put('months', '2024-05-12'), put('months', '2023-12-31'), put('months', '[2024-03-20,2024-06-02)');
SELECT * FROM leaves('months');

-- Quarters, weeks and years keep their rhythm.  A gap is never overrun, and an open end is no pattern.
CREATE TABLE mixed (k timestamp) PARTITION BY RANGE (k);
CREATE TABLE mixed_old PARTITION OF mixed FOR VALUES FROM (MINVALUE) TO ('2010-03-01');
CREATE TABLE mixed_year PARTITION OF mixed FOR VALUES FROM ('2012-01-01') TO ('2013-01-01');
CREATE TABLE mixed_quarter PARTITION OF mixed FOR VALUES FROM ('2020-01-01') TO ('2020-04-01');
CREATE TABLE mixed_week PARTITION OF mixed FOR VALUES FROM ('2026-05-04') TO ('2026-05-11');
CREATE TABLE mixed_late PARTITION OF mixed FOR VALUES FROM ('2026-05-28') TO ('infinity');
SELECT sum(put('mixed', key)) FROM unnest('{2010-06-01,2013-07,2020-11-30,2026-05-20T08,2026-05-27}'::text[]) key;
SELECT * FROM leaves('mixed');

-- Days of 23 and 25 hours, whatever the connection's settings.
CREATE TABLE days (k timestamptz) PARTITION BY RANGE (k);
SET DateStyle = 'SQL, DMY';
SELECT sum(put('days', key, 'Europe/Berlin')) FROM unnest('{2026-03-28,2026-03-29T12,2026-03-30,2026-10-25}'::text[]) key;
SET DateStyle = 'ISO';
-- A slice in another zone leaves the partitions in theirs.
SELECT put('days', '2026-10-27');
SELECT * FROM leaves('days');
CREATE TABLE zoned (k timestamptz) PARTITION BY RANGE (k);
SELECT put('zoned', '2026-03', 'Europe/Berlin'), put('zoned', '2026-05-12'), put('zoned', '2025-02-10', 'Asia/Tokyo');
SELECT * FROM leaves('zoned');
CREATE TABLE hours (k timestamptz) PARTITION BY RANGE (k);
SELECT put('hours', '[2026-05-12 00:00Z,2026-05-12 06:00Z)'), put('hours', '2026-05-13T13');
SELECT * FROM leaves('hours');

-- Integers, to the ends of their type.
CREATE TABLE ids (k smallint) PARTITION BY RANGE (k);
SELECT sum(put('ids', key)) FROM unnest('{"[1000,2000)",4242,-1,32767,-32768}'::text[]) key;
SELECT * FROM leaves('ids');
CREATE TABLE big (k bigint) PARTITION BY RANGE (k);
SELECT sum(put('big', key)) FROM unnest('{"[0,10)",9223372036854775807,-9223372036854775808}'::text[]) key;
SELECT * FROM leaves('big');
\set VERBOSITY terse
SELECT put('big', '[0,1000000)');

-- Lists, with names that are taken or too long.
CREATE TABLE "Sales Regions" (k text) PARTITION BY LIST (k COLLATE "C");
SELECT idem.replace_partitions('"Sales Regions"', $$ SELECT unnest(ARRAY['EU', 'd''Ivoire', repeat('x', 99)]) AS k $$) -> 'inserted' AS inserted;
SELECT put('"Sales Regions"', 'eu');
SELECT name, left(bound, 30) FROM leaves('"Sales Regions"');
CREATE TABLE listed (k date) PARTITION BY LIST (k);
SELECT put('listed', '[2026-05-12,2026-05-14)');
SELECT * FROM leaves('listed');

-- Lower levels, under the same column or another.
CREATE TABLE tree (region text, k date) PARTITION BY LIST (region);
CREATE TABLE tree_eu PARTITION OF tree FOR VALUES IN ('EU') PARTITION BY RANGE (k);
CREATE TABLE tree_eu_2026 PARTITION OF tree_eu FOR VALUES FROM ('2026-01-01') TO ('2027-01-01') PARTITION BY RANGE (k);
CREATE TABLE tree_us PARTITION OF tree FOR VALUES IN ('US');
SELECT idem.replace_partition('tree', '2026-05', $$ SELECT 'EU' AS region, $1 AS k $$, 'k') -> 'inserted' AS inserted;
SELECT * FROM leaves('tree');

-- Left alone: a default partition, keys that are not one column, and types without a width.
CREATE TABLE spare (k date) PARTITION BY RANGE (k);
CREATE TABLE spare_rest PARTITION OF spare DEFAULT;
SELECT put('spare', '2026-05-12');
SELECT * FROM leaves('spare');
CREATE TABLE hashed (k int) PARTITION BY HASH (k);
SELECT put('hashed', '1');
CREATE TABLE pairs (k int, n int) PARTITION BY RANGE (k, n);
SELECT put('pairs', '1');
CREATE TABLE computed (k int) PARTITION BY RANGE ((k + 1));
SELECT idem.replace_partition('computed', '1', 'SELECT 1 AS k', 'k');
CREATE TABLE words (k text) PARTITION BY RANGE (k);
SELECT put('words', 'a');
-- An empty source needs none.
SELECT idem.replace_partition('months', '2030-01', 'SELECT $1 AS k WHERE false') ->> 'status' AS status, to_regclass('months_2030_01');

-- The parent's owner and definition, no grants, and the neighbour's replica identity.
CREATE ROLE regress_made_owner;
CREATE ROLE regress_made_writer;
GRANT ALL ON SCHEMA made, idem TO regress_made_owner, regress_made_writer;
CREATE TABLE owned (gone int, k int NOT NULL CHECK (k >= 0), twice int GENERATED ALWAYS AS (2 * k) STORED,
                    id int GENERATED ALWAYS AS IDENTITY, note text DEFAULT 'new', UNIQUE (k, id)) PARTITION BY RANGE (k);
ALTER TABLE owned DROP gone, OWNER TO regress_made_owner;
GRANT ALL ON owned TO regress_made_writer;
ALTER DEFAULT PRIVILEGES IN SCHEMA made GRANT SELECT ON TABLES TO PUBLIC, regress_made_writer;
SELECT put('owned', '[0,10)');
ALTER TABLE owned_0 REPLICA IDENTITY USING INDEX owned_0_k_id_key;
SELECT put('owned', '10');
ALTER TABLE owned_10 REPLICA IDENTITY FULL;
SET ROLE regress_made_owner;
SELECT put('owned', '20');
-- Others can load what has a partition.
SET ROLE regress_made_writer;
SELECT put('owned', '30');
SELECT put('owned', '[25,35)');
RESET ROLE;
ALTER TABLE owned_20 REPLICA IDENTITY USING INDEX owned_20_k_id_key;
SELECT put('owned', '30');
SELECT relname, relowner::regrole, relreplident, has_table_privilege('regress_made_writer', oid, 'SELECT') AS granted,
       (SELECT indexrelid::regclass FROM pg_index WHERE indrelid = oid AND indisreplident) AS identity
FROM pg_class WHERE oid IN (SELECT inhrelid FROM pg_inherits WHERE inhparent = 'owned'::regclass) ORDER BY 1;
SELECT k, twice, note FROM owned ORDER BY k;

CREATE TEMP TABLE scratch (k int) PARTITION BY LIST (k);
SELECT put('scratch', '7');
SELECT relpersistence FROM pg_class WHERE oid = 'scratch_7'::regclass;

SET client_min_messages = warning;
DROP SCHEMA made CASCADE;
DROP OWNED BY regress_made_owner, regress_made_writer;
DROP ROLE regress_made_owner, regress_made_writer;
