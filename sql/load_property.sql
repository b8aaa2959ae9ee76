-- Every load equals plain SQL, on seeded random tables and changes: written directly and through the executor,
-- in memory and spilled.
\i sql/include/loads.sql
CREATE FUNCTION pg_temp.dice(sides int, VARIADIC seed int[]) RETURNS int LANGUAGE sql IMMUTABLE
    RETURN abs(hashtextextended(seed::text, 0) % sides);
CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
CREATE TABLE feed (position int, day date, id numeric, note text, amount numeric, v int, gone boolean);
CREATE TABLE model (day date, id numeric, note text, amount numeric, v int);

-- About one row in eight differs between two seeds.  Notes are long enough to outgrow 1 MB.
CREATE FUNCTION pg_temp.fill(seed int, size int, repeats int) RETURNS void LANGUAGE sql AS $$
    DELETE FROM feed;
    INSERT INTO feed
    SELECT row_number() OVER (ORDER BY CASE WHEN seed % 2 = 0 THEN n ELSE pg_temp.dice(1000000, seed, n, copy) END),
           date '2026-05-10' + n % 5, n, CASE WHEN n % 7 > 0 THEN repeat(chr(97 + variant % 26), size / 2 + (n + variant) % 600) END,
           round(n % 3, variant % 2), variant, variant % 3 = 1
    FROM generate_series(1, size) n, generate_series(1, CASE WHEN n % 10 = 0 THEN repeats ELSE 1 END) copy,
         LATERAL (SELECT CASE WHEN pg_temp.dice(16, seed, n) = 0 OR copy > 1 THEN pg_temp.dice(50, seed, n) * 4 + copy ELSE 0 END OFFSET 0) r (variant)
    WHERE pg_temp.dice(20, seed, n, 0) > 0;
$$;

CREATE FUNCTION pg_temp.trial(seed int, load text, shape text, with_trigger boolean, size int) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    columns text = 'SELECT day, id, note, amount, v';
    source text = columns || ' FROM feed';
    slice text = 'true';
    call text;
    result jsonb;
    earlier bigint;
BEGIN
    EXECUTE format('CREATE TABLE t (LIKE model %s) %s', CASE WHEN shape <> 'keyless' THEN ', PRIMARY KEY (day, id)' END,
                   CASE WHEN shape = 'partitioned' THEN 'PARTITION BY RANGE (day)' END);
    IF shape = 'partitioned' THEN
        CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (MINVALUE) TO ('2026-05-12');
        CREATE TABLE t2 (v int, amount numeric, note text, id numeric NOT NULL, day date NOT NULL);
        ALTER TABLE t ATTACH PARTITION t2 DEFAULT;
    END IF;
    IF with_trigger THEN
        CREATE TRIGGER pass AFTER UPDATE ON t FOR STATEMENT EXECUTE FUNCTION pass();
    END IF;

    PERFORM pg_temp.fill(seed * 2, size, 1);
    IF shape = 'keyless' THEN
        UPDATE feed SET id = 0, note = NULL WHERE id % 4 = 0;
    END IF;
    TRUNCATE model;
    EXECUTE 'INSERT INTO model ' || source;
    INSERT INTO t TABLE model;
    earlier = (SELECT count(*) FROM t);
    PERFORM pg_temp.fill(seed * 1001, size, CASE WHEN load IN ('first', 'newest', 'feed') THEN 3 ELSE 1 END);
    IF shape = 'keyless' THEN
        UPDATE feed SET id = 0, note = NULL WHERE id % 4 = 0;
    END IF;

    IF load LIKE 'replace%' THEN
        slice = CASE load WHEN 'replace_partition' THEN $p$day >= '2026-05-11' AND day < '2026-05-18'$p$
                          WHEN 'replace_partitions' THEN $p$day <> '2026-05-12'$p$ ELSE 'amount < 2' END;
        source = source || ' WHERE ' || slice;
        EXECUTE 'DELETE FROM model WHERE ' || slice;
        EXECUTE 'INSERT INTO model ' || source;
    ELSE
        CREATE UNIQUE INDEX model_key ON model (day, id);
        INSERT INTO model AS m SELECT DISTINCT ON (id) day, id, note, amount, v FROM feed
        ORDER BY id, CASE WHEN load = 'first' THEN position ELSE -v END
        ON CONFLICT (day, id) DO UPDATE SET note = excluded.note, amount = excluded.amount, v = excluded.v
        WHERE load = 'last' OR load <> 'first' AND excluded.v >= m.v;
        DELETE FROM model m USING (SELECT DISTINCT ON (id) * FROM feed ORDER BY id, v DESC) f
        WHERE load = 'feed' AND f.gone AND (f.id, f.v) = (m.id, m.v);
        DROP INDEX model_key;
    END IF;

    source = CASE WHEN load = 'feed' THEN columns || ', gone FROM feed' ELSE source END || ' ORDER BY position';
    call = format(CASE load WHEN 'replace_partition' THEN $c$replace_partition('t', '2026-W20', %1$L, 'day')$c$
                            WHEN 'replace_partitions' THEN $c$replace_partitions('t', %1$L, partition_by => 'day')$c$
                            WHEN 'replace_where' THEN $c$replace_where('t', %2$L, %1$L)$c$
                            WHEN 'first' THEN $c$upsert('t', %1$L, on_conflict => 'ignore')$c$
                            WHEN 'last' THEN $c$upsert('t', %1$L)$c$
                            WHEN 'newest' THEN $c$upsert('t', %1$L, version_by => 'v')$c$
                            ELSE $c$upsert('t', %1$L, version_by => 'v', delete_when => 'gone')$c$ END, source, slice);
    EXECUTE 'SELECT idem.' || call INTO result;
    ASSERT NOT EXISTS (SELECT FROM (SELECT *, 1 AS side FROM t UNION ALL SELECT *, -1 FROM model) r
                       GROUP BY id::text COLLATE "C", day, note COLLATE "C", amount::text COLLATE "C", v HAVING sum(side) <> 0),
        format('seed %s: %s', seed, call);
    ASSERT earlier + (result->'inserted')::int - (result->'deleted')::int = (SELECT count(*) FROM t), result;
    ASSERT (result->'inserted')::int > 0 AND (result->'unchanged')::int > 0, result;

    EXECUTE 'SELECT idem.' || call INTO result;
    ASSERT result->'unchanged' = result->'read' AND result->'deleted' = '0', format('seed %s, rerun: %s', seed, result);
    DROP TABLE t;
    RETURN true;
END $$;

CREATE VIEW trials AS
SELECT row_number() OVER (ORDER BY load COLLATE "C", shape COLLATE "C")::int AS seed, load, shape
FROM unnest('{replace_partition,replace_partitions,replace_where,first,last,newest,feed}'::text[]) load,
     unnest('{plain,partitioned,keyless}'::text[]) shape
WHERE shape <> 'keyless' OR load LIKE 'replace%';
SET jit = off;
SELECT count(pg_temp.trial(seed * 2 + with_trigger::int, load, shape, with_trigger, 150)) FROM trials, unnest('{f,t}'::bool[]) with_trigger;
SET maintenance_work_mem = '1MB';
SELECT count(pg_temp.trial(100 + seed, load, shape, seed % 3 = 0, 1800)) FROM trials WHERE seed % 2 = 1;

-- Those did spill.
SET temp_file_limit = 0;
SELECT left(pg_temp.try($$replace_where('model', 'true', 'SELECT day, id, note FROM feed')$$), 5);
RESET temp_file_limit;

-- Spilled twice over, new rows still come in source order, and a tie is still found.
CREATE TABLE t (id int PRIMARY KEY, filler text, serial_number serial);
SELECT pg_temp.try($$upsert('t', 'SELECT id, repeat(''x'', 20000) AS filler FROM generate_series(1, 2000) id')$$);
SELECT count(*) FROM t WHERE id = serial_number;
SELECT pg_temp.try($$upsert('t', 'SELECT id % 150 AS id, repeat(''x'', 20000 + id) AS filler FROM generate_series(1, 151) id')$$);

DROP VIEW trials;
DROP TABLE t, feed, model;
DROP FUNCTION pass;
