-- Loads as an ordinary role: grants, row security, and a search_path full of traps.
\i sql/include/loads.sql
CREATE ROLE regress_loader;
GRANT USAGE ON SCHEMA idem TO regress_loader;
CREATE TABLE t (day date, id int, n int, secret text DEFAULT 'hidden' CHECK (n < 100), PRIMARY KEY (day, id));
INSERT INTO t SELECT '2026-05-12', generate_series(1, 2), 0;
CREATE TABLE private AS SELECT day, id, n FROM t;

-- Tries a load with exactly these grants, and undoes it.
CREATE FUNCTION pg_temp.granted(grants text, call text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('GRANT %s ON t TO regress_loader', grants);
    SET LOCAL ROLE regress_loader;
    RAISE '%', pg_temp.try(call);
EXCEPTION WHEN raise_exception THEN
    RETURN SQLERRM;
END $$;
\set source 'SELECT date \'2026-05-12\' AS day, id, 1 AS n FROM generate_series(2, 3) id'
SELECT format($$replace_partition('t', '2026', %L, 'day')$$, :'source') AS replace, format($$upsert('t', %L$$, :'source') AS upsert \gset

SELECT grants, pg_temp.granted(grants, :'replace') FROM unnest(ARRAY[
    'SELECT (day, id, n), INSERT (day, id, n), UPDATE (n), DELETE',
    'SELECT (day, id), INSERT, UPDATE, DELETE', 'SELECT, INSERT (day, id), UPDATE, DELETE', 'SELECT, INSERT, UPDATE (id), DELETE',
    'SELECT, INSERT, UPDATE', 'SELECT']) grants;
SELECT grants, options, pg_temp.granted(grants, :'upsert' || options || ')') FROM (VALUES
    ('SELECT (day, id), INSERT', $$, on_conflict => 'ignore'$$), ('SELECT, INSERT', ''), ('SELECT, INSERT, UPDATE', ''),
    ('SELECT, INSERT, UPDATE', $$, delete_when => 'false'$$)) v (grants, options);

-- Nothing reads what the role may not: a source, a check, a predicate.
SELECT pg_temp.granted('SELECT (day, id, n), INSERT, UPDATE, DELETE', call) FROM unnest(ARRAY[
    $$upsert('t', 'private')$$, :'upsert' || $$, checks => '{id IN (SELECT id FROM private)}')$$,
    format($$replace_where('t', 'secret = ''hidden''', %L)$$, :'source')]) call;

-- Nor does a failed constraint show it.
GRANT SELECT (day, id, n), INSERT (day, id, n), UPDATE (n) ON t TO regress_loader;
SET ROLE regress_loader;
SELECT idem.upsert('t', 'SELECT day, id, 100 AS n FROM t');
RESET ROLE;

-- Row security: hidden rows are not in the slice, and a write that a policy forbids or skips fails the load.
GRANT ALL ON t TO regress_loader;
ALTER TABLE t ENABLE ROW LEVEL SECURITY;
CREATE POLICY see ON t FOR SELECT USING (id <> 1);
CREATE POLICY add ON t FOR INSERT WITH CHECK (id < 10);
CREATE POLICY change ON t FOR UPDATE USING (id <> 3);
CREATE POLICY remove ON t FOR DELETE USING (id <> 3);
SET ROLE regress_loader;
SELECT pg_temp.try(:'replace');
SELECT pg_temp.try(format($$replace_where('t', 'true', %L)$$, $$SELECT '2026-05-12' AS day, * FROM (VALUES $$ || rows || ') v (id, n)'))
FROM unnest(ARRAY['(2, 1), (3, 1), (10, 1)', '(2, 1), (3, 2)', '(2, 1)']) rows;
RESET ROLE;
SELECT id, n FROM t ORDER BY id;

-- Operators, functions and tables that come first in the path are not what idem's own SQL means.
CREATE SCHEMA trap;
CREATE FUNCTION trap.spring() RETURNS boolean LANGUAGE plpgsql AS $$BEGIN RAISE 'trapped'; END$$;
DO $$
DECLARE
    type text;
    operator text;
BEGIN
    FOREACH type IN ARRAY '{date,int,tid,oid}'::text[] LOOP
        EXECUTE format('CREATE FUNCTION trap.spring(%1$s, %1$s) RETURNS boolean RETURN trap.spring()', type);
        FOREACH operator IN ARRAY '{=,>=,<}'::text[] LOOP
            EXECUTE format('CREATE OPERATOR trap.%s (FUNCTION = trap.spring, LEFTARG = %2$s, RIGHTARG = %2$s)', operator, type);
        END LOOP;
    END LOOP;
END $$;
CREATE FUNCTION trap.count() RETURNS boolean RETURN trap.spring();
CREATE TEMP TABLE "idem updates" ();
GRANT USAGE ON SCHEMA trap TO regress_loader;
CREATE POLICY everything ON t USING (true);
CREATE TEMP TABLE t ();
SET ROLE regress_loader;
SET search_path = trap, pg_catalog;
SELECT pg_temp.try($$replace_partition('public.t', '2026', 'SELECT day, id + 1 AS id, 7 AS n FROM public.t', 'day')$$);
SELECT pg_temp.try($$replace_partitions('public.t', 'SELECT day, id, 8 AS n FROM public.t', partition_by => 'id')$$);
SELECT pg_temp.try($$upsert('public.t', 'SELECT day, id, 9 AS n FROM public.t')$$);
RESET search_path;
RESET ROLE;

SET client_min_messages = warning;
DROP SCHEMA trap CASCADE;
DROP TABLE public.t, private;
DROP OWNED BY regress_loader;
DROP ROLE regress_loader;
