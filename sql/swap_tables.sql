-- Swaps of tables as people have them.
\set VERBOSITY terse
\pset format unaligned
\pset tuples_only on
SET client_min_messages = warning;
CREATE SCHEMA kept;
SET search_path = kept;
CREATE EXTENSION amcheck;

-- Raises for a damaged btree, and counts the damage in the heap and its TOAST table.
CREATE FUNCTION damage(t regclass) RETURNS bigint LANGUAGE sql AS $$
    SELECT bt_index_parent_check(indexrelid, true) FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am a ON a.oid = relam
    WHERE indrelid = t AND amname = 'btree' AND indisvalid;
    SELECT count(*) FROM verify_heapam(t, check_toast => true) $$;
-- All that the catalogs say about a table and its indexes, but for their storage and size.
CREATE FUNCTION definition(t regclass) RETURNS SETOF jsonb LANGUAGE sql AS $$
    SELECT to_jsonb(c) - '{relfilenode,relpages,reltuples,relallvisible,relallfrozen,reltoastrelid,relfrozenxid,relminmxid}'::text[]
    FROM pg_class c WHERE oid = t OR oid IN (SELECT indexrelid FROM pg_index WHERE indrelid = t)
    UNION ALL SELECT to_jsonb(i) - 'indcheckxmin' FROM pg_index i WHERE indrelid = t
    UNION ALL SELECT to_jsonb(c) FROM pg_constraint c WHERE conrelid = t
    UNION ALL SELECT to_jsonb(s) FROM pg_statistic_ext s WHERE stxrelid = t
    UNION ALL SELECT to_jsonb(d) FROM pg_depend d WHERE refobjid = t AND deptype <> 'i'
    UNION ALL SELECT jsonb_build_array(t.relname, t.reloptions, t.reltablespace, t.relpersistence)
              FROM pg_class c JOIN pg_class t ON t.oid = c.reltoastrelid WHERE c.oid = $1 $$;

-- A leaf with another column order, and indexes of every kind.
CREATE DOMAIN positive AS int NOT NULL DEFAULT 1 CHECK (VALUE > 0);
CREATE TABLE "Big Parent" ("Key" int, gone int, id int, amount positive, twice int GENERATED ALWAYS AS (id * 2) STORED,
                           tags text[], span int4range, note text, words tsvector, PRIMARY KEY ("Key", id)) PARTITION BY LIST ("Key");
ALTER TABLE "Big Parent" DROP gone;
CREATE TABLE "odd leaf" (words tsvector, note text, span int4range, lost text, tags text[], id int NOT NULL,
                         twice int GENERATED ALWAYS AS (id * 2) STORED, amount positive, "Key" int NOT NULL,
                         EXCLUDE USING gist (span WITH &&), UNIQUE (twice) DEFERRABLE INITIALLY DEFERRED)
    WITH (fillfactor = 50, toast.autovacuum_enabled = off);
ALTER TABLE "odd leaf" DROP lost, ALTER note SET STORAGE external, ALTER note SET STATISTICS 0, ALTER id SET (n_distinct = 42);
ALTER TABLE "Big Parent" ATTACH PARTITION "odd leaf" FOR VALUES IN (1);
CREATE INDEX partial ON "odd leaf" (id DESC NULLS LAST) INCLUDE (amount) WITH (fillfactor = 30) WHERE id % 2 = 0;
CREATE INDEX computed ON "odd leaf" ((id % 7), (left(note, 5) COLLATE "C") text_pattern_ops);
ALTER INDEX computed ALTER 2 SET STATISTICS 0;
CREATE FUNCTION id_of("odd leaf") RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN $1.id; END';
CREATE INDEX whole_row ON "odd leaf" (id_of("odd leaf"));
CREATE INDEX by_hash ON "odd leaf" USING hash (twice);
CREATE INDEX by_gin ON "odd leaf" USING gin (tags);
CREATE INDEX by_gist ON "odd leaf" USING gist (words tsvector_ops (siglen = 8));
CREATE INDEX by_spgist ON "odd leaf" USING spgist (span);
CREATE INDEX by_brin ON "odd leaf" USING brin (amount) WITH (pages_per_range = 1);
CREATE STATISTICS pairs (mcv) ON amount, (id % 3) FROM "odd leaf";
ALTER TABLE "odd leaf" CLUSTER ON computed, REPLICA IDENTITY USING INDEX "odd leaf_pkey";
GRANT SELECT ON "odd leaf" TO PUBLIC;
INSERT INTO "Big Parent" ("Key", id, note) VALUES (1, 0, repeat('old', 5000));
ANALYZE "odd leaf";
CREATE TABLE before AS SELECT definition('"odd leaf"');

SELECT idem.swap_partition('"Big Parent"', '1', $$
    SELECT $1 AS "Key", id, ARRAY['t' || id % 10] AS tags, int4range(id, id + 1) AS span, ('w' || id)::tsvector AS words,
           repeat('x', CASE WHEN id <= 3 THEN 10000 ELSE 10 END) AS note
    FROM generate_series(1, 1000) id $$);
-- This source reads values out of the TOAST table that is about to go.
SELECT idem.swap_partition('"Big Parent"', '1', 'SELECT "Key", id, tags, span, words, note FROM "Big Parent"');
SELECT damage('"odd leaf"'), count(*), sum(twice), sum(amount), sum(length(note || '')) FROM "Big Parent";
SELECT count(*) FROM before FULL JOIN definition('"odd leaf"') after ON after = definition WHERE after IS NULL OR definition IS NULL;

SET enable_seqscan = off;
SELECT count(*) FROM "odd leaf" WHERE id % 2 = 0 AND id > 990
UNION ALL SELECT count(*) FROM "odd leaf" WHERE id % 7 = 0
UNION ALL SELECT count(*) FROM "odd leaf" l WHERE id_of(l) = 5
UNION ALL SELECT count(*) FROM "odd leaf" WHERE twice = 10
UNION ALL SELECT count(*) FROM "odd leaf" WHERE tags @> '{t3}'
UNION ALL SELECT count(*) FROM "odd leaf" WHERE words @@ 'w77'::tsquery
UNION ALL SELECT count(*) FROM "odd leaf" WHERE span && '[1,4)'
UNION ALL SELECT count(*) FROM "odd leaf" WHERE amount = 1;
RESET enable_seqscan;

-- Statistics are those of the new rows, under each column's settings, and no page needs a vacuum.
SELECT tablename, attname, n_distinct FROM pg_stats
WHERE schemaname = 'kept' AND (attname IN ('id', 'note', 'twice') OR tablename = 'computed') ORDER BY tablename, attname;
SELECT expr, n_distinct FROM pg_stats_ext_exprs WHERE statistics_name = 'pairs';
SELECT cardinality(most_common_freqs) FROM pg_stats_ext WHERE statistics_name = 'pairs';
SELECT t.reltuples, i.reltuples, t.relallvisible = t.relpages FROM pg_class t, pg_class i WHERE t.oid = '"odd leaf"'::regclass AND i.oid = 'partial'::regclass;

-- Constraints hold during a swap and after it.
SELECT idem.swap_partition('"Big Parent"', '1', $$ SELECT 1 AS "Key", id, int4range(0, id) AS span FROM generate_series(1, 2) id $$);
SELECT idem.swap_partition('"Big Parent"', '1', $$ SELECT 1 AS "Key", 1 AS id, 0 AS amount $$);
INSERT INTO "Big Parent" ("Key", id) VALUES (1, 1);
INSERT INTO "Big Parent" ("Key", id, span) VALUES (1, 0, '[5,6)');
-- Repeats are read back through the other column order.
SELECT idem.swap_partition('"Big Parent"', '1', 'SELECT note, id, "Key" FROM "Big Parent", generate_series(1, 2) WHERE id < 5');
SELECT damage('"odd leaf"'), sum(length(note)) FROM "Big Parent";

-- Unlogged and temporary tables, a column added with a default, and an index that was never finished.
CREATE UNLOGGED TABLE loose (id int PRIMARY KEY, n int);
INSERT INTO loose VALUES (1, 1), (2, 1);
ALTER TABLE loose ADD added text DEFAULT 'later';
CREATE UNIQUE INDEX CONCURRENTLY unfinished ON loose (n);
SELECT idem.swap_table('loose', 'SELECT id + 1 AS id, n FROM loose') -> 'inserted';
SELECT damage('loose'), * FROM loose ORDER BY id;
SELECT relname, relpersistence, indisvalid, indislive FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indrelid = 'loose'::regclass ORDER BY 1;
CREATE TEMP TABLE brief (id int PRIMARY KEY, note text);
SELECT idem.swap_table('brief', $$ SELECT id, 'x' AS note FROM loose $$) -> 'inserted';
SELECT damage('brief'), count(*) FROM brief;

-- An index expression runs as the table's owner.
CREATE ROLE regress_leaf_owner;
CREATE FUNCTION as_owner(int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS
    $$ BEGIN ASSERT current_user = 'regress_leaf_owner'; RETURN true; END $$;
CREATE TABLE theirs (id int);
ALTER TABLE theirs OWNER TO regress_leaf_owner;
CREATE INDEX ON theirs (as_owner(id)) WHERE as_owner(0);
SELECT idem.swap_table('theirs', 'SELECT 1 AS id') -> 'inserted';

DROP SCHEMA kept CASCADE;
DROP ROLE regress_leaf_owner;
