-- Making key tables, and what counts as one.
\i sql/include/keys.sql

CREATE FUNCTION pg_temp.ttl(keys regclass) RETURNS text LANGUAGE sql AS $$
    SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
    WHERE adrelid = keys AND attname = 'expires_at' $$;

-- The stored form, which later releases must go on reading.
SELECT idem.create_key_table('keys');
SELECT attname, atttypid::regtype, attnotnull FROM pg_attribute WHERE attrelid = 'keys'::regclass AND attnum > 0 ORDER BY attnum;
SELECT indexdef FROM pg_indexes WHERE tablename = 'keys' ORDER BY indexname;
SELECT pg_temp.ttl('keys');

-- Again: the keys stay, and the new ttl holds for new ones.
SELECT idem.once('keys', 'day');
SELECT idem.create_key_table(' Public . KEYS ', '1 hour');
SELECT idem.once('keys', 'hour');
SELECT idem.create_key_table('keys', NULL), pg_temp.ttl('keys');
SELECT idem.once('keys', 'ever');
SELECT key, round(extract(epoch FROM expires_at - now()) / 3600) FROM keys ORDER BY key;

-- A call that changes nothing takes no lock that would block users of the table.
BEGIN;
SELECT idem.create_key_table('keys', NULL);
SELECT count(*) FROM pg_locks
WHERE relation = 'keys'::regclass AND pid = pg_backend_pid() AND mode NOT IN ('AccessShareLock', 'RowExclusiveLock');
COMMIT;

-- A change of ttl rolls back, and does not depend on IntervalStyle.
BEGIN;
SET LOCAL IntervalStyle = sql_standard;
SELECT idem.create_key_table('keys', '2 days -1 hour');
SELECT idem.once('keys', 'odd');
SELECT round(extract(epoch FROM expires_at - now()) / 3600) FROM keys WHERE key = 'odd';
ROLLBACK;
SELECT idem.once('keys', 'odd');
SELECT expires_at FROM keys WHERE key = 'odd';

-- Names are SQL names, and a table later in the path is found and not hidden.
CREATE SCHEMA "keys; Schema";
SELECT idem.create_key_table('"keys; Schema"."a ""b"" ''c"');
SELECT idem.once('"keys; Schema"."a ""b"" ''c"', 'k');
SET search_path = "keys; Schema", public;
SELECT idem.create_key_table('keys')::oid = 'public.keys'::regclass::oid;
RESET search_path;

-- The call mends a changed default and a dropped index.
ALTER TABLE keys ALTER expires_at SET DEFAULT now();
DROP INDEX keys_expires_at_idx;
SELECT pg_temp.try($$SELECT idem.once('keys', 'k')$$);
ALTER TABLE keys ALTER expires_at SET DEFAULT clock_timestamp() + interval '-1 hour';
SELECT pg_temp.try($$SELECT idem.once('keys', 'without an index')$$);
ALTER TABLE keys ALTER expires_at SET DEFAULT clock_timestamp() + interval '1 hour';
SELECT idem.once('keys', 'without an index'), idem.once('keys', 'without an index');
SELECT idem.create_key_table('keys'), pg_temp.ttl('keys');
SELECT count(*) FROM pg_indexes WHERE tablename = 'keys';

-- A row with nothing but a key counts as seen.
INSERT INTO keys (key) VALUES ('imported');
SELECT idem.once('keys', 'imported');

-- Bad arguments.
SELECT pg_temp.try(format('SELECT idem.create_key_table(%s)', arguments))
FROM unnest(ARRAY['NULL', $$''$$, $$'a b'$$, $$'a.'$$, $$'""'$$, $$'"a'$$, $$'a.b.c.d'$$, $$'t (x int); --'$$, $$'nowhere.t'$$,
                  $$'t', '0'$$, $$'t', '-1 hour'$$, $$'t', '1 month -29 days'$$, $$'t', '100000 years'$$]) arguments;
SELECT to_regclass('t');

-- Tables that are not key tables.
CREATE TABLE keys_other (key text PRIMARY KEY);
CREATE VIEW keys_view AS TABLE keys;
CREATE TABLE keys_loose (LIKE keys);
CREATE TABLE keys_deferred (LIKE keys, PRIMARY KEY (key) DEFERRABLE);
CREATE TABLE keys_wide (LIKE keys, PRIMARY KEY (key, attempt));
CREATE TABLE keys_typed (LIKE keys INCLUDING ALL);
ALTER TABLE keys_typed ALTER token TYPE int;
CREATE TABLE keys_rounded (LIKE keys INCLUDING ALL);
ALTER TABLE keys_rounded ALTER lease_until TYPE timestamptz(0);
SELECT pg_temp.try(format('SELECT idem.once(%L, ''k'')', name))
FROM unnest('{keys_other,keys_view,keys_pkey,keys_loose,keys_deferred,keys_wide,keys_typed,keys_rounded,1}'::text[]) name;
SELECT pg_temp.try($$SELECT idem.create_key_table('keys_other')$$);

DROP VIEW keys_view;
DROP TABLE keys, keys_other, keys_loose, keys_deferred, keys_wide, keys_typed, keys_rounded, "keys; Schema"."a ""b"" 'c";
DROP SCHEMA "keys; Schema";
