-- Tables as people have them.  Most cases run twice: written directly, and through the executor.
\i sql/include/loads.sql
CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';

-- Gives a load's result and then a query's, after making sure that a trigger that does nothing changes neither.
CREATE FUNCTION pg_temp.both(target regclass, call text, query text = 'SELECT NULL') RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    show text = format($q$SELECT string_agg(q::text, ' ' ORDER BY q::text COLLATE "C") FROM (%s) q$q$, query);
    results text[];
    result text;
    rows text;
BEGIN
    FOR with_trigger IN REVERSE 1..0 LOOP
        BEGIN
            IF with_trigger = 1 THEN
                EXECUTE format('CREATE TRIGGER pass AFTER INSERT ON %s FOR STATEMENT EXECUTE FUNCTION pass()', target);
            END IF;
            result = pg_temp.try(call);
            EXECUTE show INTO rows;
            results = results || concat(result, ' -> ' || nullif(rows, '()'));
            IF with_trigger = 1 THEN
                RAISE 'undo';
            END IF;
        EXCEPTION WHEN raise_exception THEN
        END;
    END LOOP;
    ASSERT results[1] = results[2], results;
    RETURN results[2];
END $$;

-- Range over list, a default partition, and leaves with other column orders, dropped columns and constraints of their own
CREATE TABLE p (gone int, day date, region text, id int, n int, half int GENERATED ALWAYS AS (n / 2) STORED, note text DEFAULT 'parent',
                PRIMARY KEY (day, region, id)) PARTITION BY RANGE (day);
ALTER TABLE p DROP gone;
CREATE TABLE p_may PARTITION OF p FOR VALUES FROM ('2026-05-01') TO ('2026-06-01') PARTITION BY LIST (region);
CREATE TABLE p_may_eu (note text DEFAULT 'leaf', n int CHECK (n < 100), x int, half int GENERATED ALWAYS AS (n / 2) STORED,
                       id int NOT NULL, region text NOT NULL, day date NOT NULL);
ALTER TABLE p_may_eu DROP x;
ALTER TABLE p_may ATTACH PARTITION p_may_eu FOR VALUES IN ('EU');
CREATE TABLE p_may_us PARTITION OF p_may FOR VALUES IN ('US');
CREATE TABLE p_rest PARTITION OF p DEFAULT;
CREATE INDEX ON p ((n + 1)) WHERE n > 0;
SELECT pg_temp.both(target::regclass, format($$replace_partition(%L, '2026', %L, 'day')$$, target,
                                   'SELECT * FROM (VALUES ' || rows || ') v (day, region, id, n)'),
                    'SELECT tableoid::regclass, id, n, half, note FROM p')
FROM (VALUES ('p', $$('2026-05-01', 'EU', 1, 2), ('2026-05-01', 'US', 2, 4), ('2026-07-01', 'EU', 3, 6), ('2026-05-02', 'EU', 4, 8)$$),
             ('p', $$('2026-05-01', 'EU', 1, 20), ('2026-05-01', 'US', 2, 40), ('2026-07-01', 'EU', 3, 6)$$),
             ('p_may_eu', $$('2026-05-01', 'EU', 1, 30), ('2026-05-01', 'EU', 5, 50)$$),
             ('p', $$('2026-05-01', 'EU', 1, 100)$$),
             ('p', $$('2026-05-01', 'EU', 6, 100)$$),
             ('p_may_eu', $$('2026-05-01', 'US', 6, 1)$$)) v (target, rows);
SELECT pg_temp.both('p', $$upsert('p', 'SELECT day, region, id, n + 2 AS n FROM p', delete_when => 'id = 3')$$, 'SELECT id, n, half FROM p');

-- An update may not take a row out of the partition that is the target.
CREATE UNIQUE INDEX ON p_may_us (id);
SELECT pg_temp.both('p_may_us', $$upsert('p_may_us', 'SELECT 2 AS id, ''EU'' AS region', '{id}')$$);

-- Inheritance: a child's row is updated where it is, and a second row with the key goes.
CREATE TABLE parent (id int PRIMARY KEY, n int);
CREATE TABLE child (extra text DEFAULT 'kept', n int, id int NOT NULL);
ALTER TABLE child INHERIT parent;
INSERT INTO parent VALUES (1, 1);
INSERT INTO child (id, n) VALUES (1, 1), (2, 2);
SELECT pg_temp.both('parent', $$replace_where('parent', 'true', 'SELECT id, id * id AS n FROM generate_series(1, 3) id')$$,
                    'SELECT tableoid::regclass, * FROM parent');
TABLE child;

-- Identity columns take the source's values, as with COPY, or their own.  Generated ones take none.
CREATE TABLE ident (id int GENERATED ALWAYS AS IDENTITY, code text PRIMARY KEY, n int, twice int GENERATED ALWAYS AS (n * 2) STORED);
SELECT pg_temp.both('ident', format($$upsert('ident', %L)$$, source), 'SELECT id > 0, code, twice FROM ident')
FROM unnest(ARRAY[$$SELECT -5 AS id, 'a' AS code, 1 AS n$$, $$SELECT -5 AS id, 'a' AS code, 2 AS n$$, $$SELECT -6 AS id, 'a' AS code$$,
                  $$SELECT 'b' AS code$$, 'ident']) source;

-- A domain's default and NOT NULL hold for a column that the source lacks.
CREATE DOMAIN given AS int NOT NULL;
CREATE DOMAIN seven AS given DEFAULT 7;
CREATE TEMP TABLE domains (id given PRIMARY KEY, a given, b seven);
SELECT pg_temp.both('domains', format($$upsert('domains', %L)$$, source), 'TABLE domains')
FROM unnest(ARRAY['SELECT 1 AS id', 'SELECT 1 AS id, 2 AS a']) source;

-- Long values compare by content, however they are stored; lengths around the one-byte limit too.
CREATE UNLOGGED TABLE "Long ""Text" (id int PRIMARY KEY, "a b" text, "select" name, small int2, flag bool, vector int2vector);
ALTER TABLE "Long ""Text" ALTER "a b" SET STORAGE EXTERNAL;
CREATE TABLE long_source AS
SELECT id, repeat('x', id) AS "a b", id::text::name AS "select", -1::int2 AS small, true AS flag, '1 2'::int2vector AS vector
FROM unnest('{0,126,127,253,254,255,5000,300000}'::int[]) id;
SELECT pg_temp.both('"Long ""Text"', format($$replace_where('"Long ""Text"', 'true', %L)$$, source),
                    $$SELECT sum(length("a b")), count(*) FILTER (WHERE t::text = s::text)
                      FROM (SELECT * FROM "Long ""Text") t NATURAL LEFT JOIN long_source s$$)
FROM unnest(ARRAY['long_source', 'long_source', 'SELECT id, "a b" || chr(49) AS "a b" FROM long_source']) source;

-- Exclusion constraints, and a publication that cannot name the row
CREATE TABLE rooms (id int UNIQUE NOT NULL, during int4range, EXCLUDE USING gist (during WITH &&));
INSERT INTO rooms VALUES (1, '[1,3)'), (2, '[3,5)');
SELECT pg_temp.both('rooms', format($$upsert('rooms', %L, '{id}')$$, source))
FROM unnest(ARRAY[$$SELECT 3 AS id, '[2,4)' AS during$$, $$SELECT 1 AS id, '[2,4)' AS during$$]) source;
SET client_min_messages = error;
CREATE PUBLICATION regress_feed FOR TABLE rooms;
RESET client_min_messages;
SELECT pg_temp.both('rooms', $$upsert('rooms', 'SELECT 1 AS id, NULL AS during', '{id}')$$);
DROP PUBLICATION regress_feed;

-- A default that reads the table sees the rows before it.
CREATE TABLE counted (id int PRIMARY KEY, earlier bigint);
CREATE FUNCTION count_rows() RETURNS bigint LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT count(*) FROM counted); END';
ALTER TABLE counted ALTER earlier SET DEFAULT count_rows();
SELECT pg_temp.both('counted', $$upsert('counted', 'SELECT generate_series(1, 3) AS id')$$, 'TABLE counted');

-- So does a volatile constraint, and a stable one sees an earlier load of the same statement.
CREATE TABLE capped (id int PRIMARY KEY);
CREATE FUNCTION has_room() RETURNS boolean LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT count(*) < 2 FROM capped); END';
CREATE FUNCTION is_counted(int) RETURNS boolean STABLE LANGUAGE plpgsql AS 'BEGIN RETURN $1 IN (SELECT id FROM counted); END';
ALTER TABLE capped ADD CONSTRAINT has_room CHECK (has_room()), ADD CHECK (is_counted(id));
SELECT pg_temp.both('capped', $$upsert('capped', 'SELECT id FROM counted')$$);
SELECT idem.upsert('counted', 'SELECT 4 AS id')->'inserted', idem.upsert('capped', 'SELECT 4 AS id')->'inserted';

-- The operators of enums do not take a domain over one.
CREATE TYPE size AS ENUM ('small', 'large');
CREATE DOMAIN known_size AS size;
CREATE TABLE sized (size known_size PRIMARY KEY, n int);
SELECT pg_temp.both('sized', call, 'TABLE sized') FROM unnest(ARRAY[
    $$upsert('sized', 'SELECT unnest(enum_range(NULL::size)) AS size')$$,
    $$replace_partition('sized', 'large', 'SELECT $1 AS size, 1 AS n', 'size')$$,
    $$replace_partitions('sized', 'SELECT size, 2 AS n FROM sized', partition_by => 'size')$$]) call;

-- Values go to the columns that they were matched with, even if the source renames those.
CREATE TABLE renamed (id int PRIMARY KEY, a bigint, b text);
INSERT INTO renamed VALUES (1, 1, 'text');
CREATE FUNCTION trade_names() RETURNS int LANGUAGE sql
    AS 'ALTER TABLE renamed RENAME a TO c; ALTER TABLE renamed RENAME b TO a; ALTER TABLE renamed RENAME c TO b; SELECT 1';
SELECT pg_temp.both('renamed', $$upsert('renamed', 'SELECT trade_names() AS id, 2 AS a')$$, 'TABLE renamed');

-- Triggers fire for what changes, under the caller's search_path.
CREATE TABLE watched (id int PRIMARY KEY, day date, n int);
INSERT INTO watched SELECT id, '2026-05-12', 0 FROM generate_series(1, 3) id;
CREATE FUNCTION watch() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE NOTICE '% % % (% rows)', TG_OP, OLD, NEW, (SELECT count(*) FROM watched);
    IF NEW.n = -1 THEN RETURN NULL; END IF;
    IF NEW.n = -2 THEN NEW.day = '2025-01-01'; END IF;
    RETURN coalesce(NEW, OLD);
END $$;
CREATE TRIGGER watch BEFORE INSERT OR UPDATE OR DELETE ON watched FOR EACH ROW EXECUTE FUNCTION watch();
SELECT pg_temp.try(format($$replace_partition('watched', '2026-05-12', %L, 'day')$$, 'SELECT $1 AS day, * FROM (VALUES ' || rows || ') v (id, n)'))
FROM unnest(ARRAY['(1, 0), (2, 5), (4, 0)', '(1, -1), (2, 5), (4, 0)', '(1, 0), (2, 5), (4, 0), (5, -1)', '(1, 0), (2, 5), (4, -2)']) rows;

-- Foreign keys are checked against the final state: a parent goes while its child moves to a new one.
CREATE TABLE nodes (id int PRIMARY KEY, parent int REFERENCES nodes);
INSERT INTO nodes VALUES (1, NULL), (2, 1);
SELECT pg_temp.try(format($$replace_where('nodes', 'true', %L)$$, 'SELECT * FROM (VALUES ' || rows || ') v (id, parent)'))
FROM unnest(ARRAY['(2, 3), (3, NULL)', '(2, 3)']) rows;

-- A delete may not cascade to a row of the source.
ALTER TABLE nodes DROP CONSTRAINT nodes_parent_fkey, ADD FOREIGN KEY (parent) REFERENCES nodes ON DELETE CASCADE;
SELECT pg_temp.try(format($$replace_where('nodes', 'true', %L)$$, 'SELECT * FROM (VALUES ' || rows || ') v (id, parent)'))
FROM unnest(ARRAY['(2, 3)', '(3, NULL), (4, 3)']) rows;

CREATE RULE divert AS ON INSERT TO nodes DO INSTEAD NOTHING;
SELECT pg_temp.try($$upsert('nodes', 'SELECT 9 AS id')$$);

-- Large writes sort the entries of plain B-trees, also between runs to different partitions.
CREATE TABLE large (id int PRIMARY KEY, a int, b name, c text) PARTITION BY RANGE (id);
CREATE TABLE large_1 PARTITION OF large FOR VALUES FROM (0) TO (2500);
CREATE TABLE large_2 PARTITION OF large DEFAULT;
CREATE INDEX ON large (a DESC NULLS LAST, b) INCLUDE (c);
CREATE INDEX ON large (lower(c));
CREATE INDEX ON large (a) WHERE a > 50;
CREATE INDEX ON large USING brin (a);
SELECT pg_temp.both('large', format($$replace_where('large', 'true', %L)$$, format($$
    SELECT id, nullif(id * %1$s %% 100, 0) AS a, md5(id::text) AS b, repeat('X', id %% 7 + %1$s) AS c FROM generate_series(1, 5000) id$$, n)),
    'SELECT sum(a) FROM large') FROM generate_series(1, 2) n;

CREATE EXTENSION amcheck;
SELECT count(bt_index_check(indexrelid, true)) FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am am ON am.oid = c.relam
WHERE amname = 'btree' AND indrelid = ANY ('{p_may_eu,p_may_us,p_rest,ident,large_1,large_2}'::regclass[]);
DROP EXTENSION amcheck;

DROP TABLE p, child, parent, ident, domains, "Long ""Text", long_source, rooms, counted, capped, sized, renamed,
    watched, nodes, large;
DROP DOMAIN seven, given, known_size;
DROP TYPE size;
DROP FUNCTION pass, watch, count_rows, has_room, is_counted, trade_names;
