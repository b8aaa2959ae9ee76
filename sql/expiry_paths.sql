-- Every way to find and delete rows leaves what a plain DELETE leaves, at any batch size.
ALTER DATABASE :"DBNAME" SET idem.expiry_enabled = off;
CREATE SCHEMA expiry_paths;
SET search_path = expiry_paths;
SET timezone = 'UTC';
SET synchronous_commit = off;

-- Ties, NULLs and values that go out of line; nothing within an hour of the cutoff.
CREATE TABLE source (id int, at timestamptz, note text);
ALTER TABLE source ALTER note SET STORAGE EXTERNAL;
INSERT INTO source
    SELECT id, CASE WHEN id % 17 > 0 THEN now() - interval '23 hours' - (id * id % 41 - 18) * interval '2 hours' END,
           repeat('x', CASE WHEN id % 47 = 0 THEN 9000 ELSE id % 50 END)
    FROM generate_series(1, 600) id;
CREATE TABLE expected AS TABLE source;
DELETE FROM expected WHERE at + interval '1 day' <= now();
SELECT count(*) AS kept, count(*) FILTER (WHERE length(note) = 9000) AS long_of_12 FROM expected;

CREATE ACCESS METHOD expiry_paths TYPE TABLE HANDLER heap_tableam_handler;
CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN old; END';

CREATE TABLE direct (LIKE source INCLUDING STORAGE);
CREATE UNLOGGED TABLE unlogged (LIKE source);
CREATE TABLE indexed (LIKE source, PRIMARY KEY (id));
CREATE INDEX ON indexed (at, id);
CREATE TABLE indexed_backward (LIKE source);
CREATE INDEX ON indexed_backward (at DESC) WHERE at IS NOT NULL;
CREATE TABLE indexed_in_part (LIKE source);
CREATE INDEX ON indexed_in_part (at) WHERE id < 100;
CREATE TABLE triggered (LIKE source);
CREATE TRIGGER pass BEFORE DELETE ON triggered FOR EACH ROW EXECUTE FUNCTION pass();
CREATE TABLE by_ctid (LIKE source) USING expiry_paths;
CREATE TABLE by_key (LIKE source, PRIMARY KEY (id)) USING expiry_paths;
CREATE TABLE by_wide_key (LIKE source, shop int GENERATED ALWAYS AS (id % 3) STORED, PRIMARY KEY (shop, id)) USING expiry_paths;

CREATE TABLE inherited (LIKE source);
CREATE TABLE heir (extra int) INHERITS (inherited);
CREATE FUNCTION to_heir() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO heir SELECT new.*; RETURN NULL; END';
CREATE TRIGGER to_heir BEFORE INSERT ON inherited FOR EACH ROW WHEN (new.id % 2 = 0) EXECUTE FUNCTION to_heir();

-- Two levels, another column order, a dropped column, another access method, a default partition.
DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY '{parted,parted_by_parent}'::text[] LOOP
        EXECUTE replace($ddl$
            CREATE TABLE NAME (LIKE source) PARTITION BY RANGE (at);
            CREATE TABLE NAME_young PARTITION OF NAME FOR VALUES FROM (now()) TO (MAXVALUE);
            CREATE TABLE NAME_rest PARTITION OF NAME DEFAULT;
            CREATE TABLE NAME_mid PARTITION OF NAME FOR VALUES FROM (now() - interval '2 days') TO (now())
                PARTITION BY HASH (id);
            CREATE TABLE NAME_0 (gone int, note text, at timestamptz, id int);
            ALTER TABLE NAME_0 DROP gone;
            CREATE INDEX ON NAME_0 (at);
            ALTER TABLE NAME_mid ATTACH PARTITION NAME_0 FOR VALUES WITH (MODULUS 2, REMAINDER 0);
            CREATE TABLE NAME_1 PARTITION OF NAME_mid FOR VALUES WITH (MODULUS 2, REMAINDER 1) USING expiry_paths
        $ddl$, 'NAME', name);
    END LOOP;
END $$;
CREATE TRIGGER pass BEFORE DELETE ON parted_by_parent EXECUTE FUNCTION pass();

CREATE TABLE targets AS SELECT unnest('{direct,unlogged,indexed,indexed_backward,indexed_in_part,triggered,by_ctid,by_key,
                                        by_wide_key,inherited,parted,parted_by_parent}'::regclass[]) AS target;
CREATE TABLE outcomes (target regclass, batch_size int, wrong_rows bigint, miscount bigint);
DO $$
DECLARE
    t regclass;
    size int;
BEGIN
    FOR t, size IN SELECT * FROM targets, unnest('{7,64,10000}'::int[]) LOOP
        EXECUTE format('DELETE FROM %s; INSERT INTO %1$s (id, at, note) TABLE source', t);

        -- The index now points to old versions of these rows.
        EXECUTE format('UPDATE %s SET note = note WHERE id %% 5 = 0', t);
        PERFORM idem.set_ttl(t, '1 day', 'at'), set_config('idem.expiry_batch_size', size::text, false);
        CALL idem.expire(t);
        EXECUTE format($sql$
            INSERT INTO outcomes SELECT $1, $2,
                (SELECT count(*) FROM ((SELECT id, at, note FROM %s EXCEPT ALL TABLE expected) UNION ALL
                                       (TABLE expected EXCEPT ALL SELECT id, at, note FROM %1$s)) difference),
                (SELECT last_deleted - 600 + (SELECT count(*) FROM expected) FROM idem.expiry WHERE target = $1)
        $sql$, t) USING t, size;
    END LOOP;
END $$;
SELECT target, count(*) AS runs, sum(wrong_rows) AS wrong_rows, sum(abs(miscount)) AS miscount
FROM outcomes GROUP BY target ORDER BY target::text COLLATE "C";

-- The direct way frees values that were stored out of line.
SELECT reltoastrelid::regclass AS toast FROM pg_class WHERE oid = 'direct'::regclass \gset
SELECT count(DISTINCT chunk_id) AS long FROM :toast;

-- The general way gets past rows that a trigger keeps.
CREATE TRIGGER keep BEFORE DELETE ON by_key FOR EACH ROW WHEN (old.id < -10) EXECUTE FUNCTION pass();
CREATE OR REPLACE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
INSERT INTO by_key SELECT generate_series(-30, -1), '2000-01-01';
SET idem.expiry_batch_size = 7;
CALL idem.expire('by_key');
SELECT min(id), max(id), count(*) FROM by_key WHERE id < 0;

SET client_min_messages = warning;
DROP SCHEMA expiry_paths CASCADE;
DROP ACCESS METHOD expiry_paths;
ALTER DATABASE :"DBNAME" RESET idem.expiry_enabled;
