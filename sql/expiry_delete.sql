-- Which rows expire, and what their deletion sets off.  The worker is off, so that only CALL deletes.
ALTER DATABASE :"DBNAME" SET idem.expiry_enabled = off;
\set VERBOSITY terse
CREATE ROLE regress_expiry_owner;
CREATE SCHEMA expiry_delete AUTHORIZATION regress_expiry_owner;
GRANT USAGE ON SCHEMA idem TO regress_expiry_owner;
SET search_path = expiry_delete;
SET ROLE regress_expiry_owner;

-- timestamp and date are read as UTC, whatever the connection's zone.  NULL never expires.
SET timezone = 'Pacific/Kiritimati';
CREATE DOMAIN moment AS timestamptz;
CREATE TABLE ages (label text, tz moment, ts timestamp, day date);
INSERT INTO ages SELECT label, at, at AT TIME ZONE 'UTC' FROM (VALUES
    ('-infinity', '-infinity'), ('over', now() - interval '61 minutes'), ('under', now() - interval '50 minutes'),
    ('infinity', 'infinity'), ('null', NULL)) v (label, at);
CREATE TABLE ages_ts AS TABLE ages;
CREATE TABLE days AS SELECT n, (now() AT TIME ZONE 'UTC')::date + n AS day FROM unnest('{-3,-2,0,2}'::int[]) n;
SELECT idem.set_ttl('ages', '1 hour', 'tz'), idem.set_ttl('ages_ts', '1 hour', 'ts'), idem.set_ttl('days', '2 days', 'day');
CALL idem.expire();
SELECT ARRAY(SELECT label FROM ages) AS tz, ARRAY(SELECT label FROM ages_ts) AS ts, ARRAY(SELECT n FROM days) AS day;
SET timezone = 'UTC';

-- With months in the ttl, no row goes early, and none more than three days late.
CREATE TABLE monthly AS SELECT now() - n * interval '6 hours' AS at FROM generate_series(0, 400) n;
CREATE TABLE monthly_before AS TABLE monthly;
SELECT idem.set_ttl('monthly', '1 month 10 days', 'at');
CALL idem.expire('monthly');
SELECT count(*) FILTER (WHERE m.at IS NULL AND at + interval '1 month 10 days' > now()) AS early,
       count(*) FILTER (WHERE m.at + interval '1 month 14 days' < now()) AS late
FROM monthly_before LEFT JOIN monthly m USING (at);

-- A column that was added with a default is in no stored row.
CREATE TABLE added AS SELECT 1 AS id;
ALTER TABLE added ADD at date DEFAULT '2000-01-01';
SELECT idem.set_ttl('added', '0', 'at');
CALL idem.expire('added');
SELECT count(*) FROM added;

-- Triggers fire in batches, as the owner, whoever calls.  One that says no keeps its row.
CREATE TABLE events (id int PRIMARY KEY, at date);
CREATE TABLE witness (id int, who text, path text, xid xid8);
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF old.id = 2 THEN RETURN NULL; END IF;
    INSERT INTO expiry_delete.witness VALUES (old.id, current_user, current_setting('search_path'), pg_current_xact_id());
    RETURN old;
END $$;
CREATE TRIGGER note BEFORE DELETE ON events FOR EACH ROW EXECUTE FUNCTION note();
INSERT INTO events SELECT n, '2000-01-01' FROM generate_series(1, 8) n;
SELECT idem.set_ttl('events', '1 day', 'at');
RESET ROLE;
SET idem.expiry_batch_size = 3;
CALL idem.expire('events');
RESET idem.expiry_batch_size;
SELECT array_agg(id ORDER BY id) AS batch, who, path FROM witness GROUP BY xid, who, path ORDER BY xid;
SELECT ARRAY(SELECT id FROM events) AS kept, last_deleted FROM idem.expiry WHERE target = 'events'::regclass;

-- A trigger cannot leave the owner's role, put work off until the commit, or change the caller's settings.
DROP TRIGGER note ON events;
CREATE FUNCTION obey() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE current_setting('expiry.statement');
    RETURN old;
END $$;
CREATE TRIGGER obey BEFORE DELETE ON events FOR EACH ROW EXECUTE FUNCTION obey();
CREATE CONSTRAINT TRIGGER later AFTER DELETE ON events INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note();
SET expiry.statement = 'RESET ROLE';
CALL idem.expire('events');
SET expiry.statement = 'CREATE TEMP TABLE left_behind ()';
CALL idem.expire('events');
SET expiry.statement = 'SET CONSTRAINTS ALL DEFERRED';
CALL idem.expire('events');
SET expiry.statement = 'SET search_path = public';
INSERT INTO events VALUES (9, '2000-01-01');
CALL idem.expire('events');
SELECT who, current_setting('search_path') FROM witness WHERE id = 9;
SET ROLE regress_expiry_owner;

-- Foreign keys cascade or refuse, deferred ones too.  A table that fails keeps no other from its turn.
CREATE TABLE parent_a (id int PRIMARY KEY, at date);
CREATE TABLE parent_b (LIKE parent_a INCLUDING ALL);
CREATE TABLE parent_c (LIKE parent_a INCLUDING ALL);
CREATE TABLE child (a int REFERENCES parent_a, b int REFERENCES parent_b INITIALLY DEFERRED);
CREATE TABLE cascaded (c int REFERENCES parent_c ON DELETE CASCADE);
INSERT INTO parent_a VALUES (1, '2000-01-01');
INSERT INTO parent_b TABLE parent_a;
INSERT INTO parent_c TABLE parent_a;
INSERT INTO child VALUES (1, 1);
INSERT INTO cascaded VALUES (1);
SELECT count(idem.set_ttl(t, '1 day', 'at')) FROM unnest('{parent_a,parent_b,parent_c}'::regclass[]) t;
CALL idem.expire();
\echo :LAST_ERROR_SQLSTATE
SELECT count(*) FROM cascaded;
CREATE VIEW parents AS SELECT target, total_deleted, last_error LIKE '%foreign key%' AS failed
    FROM idem.expiry WHERE target::text LIKE 'parent\__' ORDER BY target::text;
TABLE parents;
DELETE FROM child;
CALL idem.expire();
TABLE parents;

-- Row security binds the owner only if forced, and then as it binds a DELETE.
CREATE TABLE guarded AS SELECT n AS id, date '2000-01-01' AS at FROM generate_series(1, 4) n;
ALTER TABLE guarded ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY sees ON guarded FOR SELECT USING (id > 1);
CREATE POLICY deletes ON guarded FOR DELETE USING (id <> 2);
SELECT idem.set_ttl('guarded', '1 day', 'at');
RESET ROLE;
CALL idem.expire('guarded');
SELECT id, xmax <> 0 AS was_locked FROM guarded;
ALTER TABLE guarded NO FORCE ROW LEVEL SECURITY;
CALL idem.expire('guarded');
SELECT count(*) FROM guarded;

-- A published table needs a replica identity, as for DELETE.
INSERT INTO guarded VALUES (1, '2000-01-01');
SET client_min_messages = error;
CREATE PUBLICATION expiry_delete FOR TABLE guarded;
RESET client_min_messages;
CALL idem.expire('guarded');
DROP PUBLICATION expiry_delete;
SET ROLE regress_expiry_owner;

-- A parent's statement triggers see its partitions' rows, and a partition's own do not fire.
CREATE TABLE tree (id int, at date) PARTITION BY LIST (id);
CREATE TABLE tree_1 PARTITION OF tree FOR VALUES IN (1);
CREATE TABLE tree_2 PARTITION OF tree FOR VALUES IN (2);
CREATE FUNCTION report() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE NOTICE '% lost %', TG_TABLE_NAME, ARRAY(SELECT id FROM gone);
    RETURN NULL;
END $$;
CREATE TRIGGER report AFTER DELETE ON tree REFERENCING OLD TABLE AS gone EXECUTE FUNCTION report();
CREATE TRIGGER report AFTER DELETE ON tree_1 REFERENCING OLD TABLE AS gone EXECUTE FUNCTION report();
INSERT INTO tree VALUES (1, '2000-01-01'), (1, '2999-01-01'), (2, '2999-01-01'), (2, '2000-01-01');
SELECT idem.set_ttl('tree', '1 day', 'at');
CALL idem.expire('tree');
SELECT id, extract(year FROM at) AS year FROM tree ORDER BY id;

-- Operators and tables in the caller's path, or its temporary schema, play no part.
CREATE FUNCTION always(date, date) RETURNS boolean LANGUAGE sql AS 'SELECT true';
CREATE OPERATOR <= (LEFTARG = date, RIGHTARG = date, FUNCTION = always);
CREATE FUNCTION never(tid, tid) RETURNS boolean LANGUAGE sql AS 'SELECT false';
CREATE OPERATOR = (LEFTARG = tid, RIGHTARG = tid, FUNCTION = never);
INSERT INTO tree VALUES (1, '2000-01-01');
CREATE TEMP TABLE tree AS TABLE tree;
CREATE TEMP TABLE _policy ();
SET search_path = pg_temp, expiry_delete, pg_catalog;
CALL idem.expire('expiry_delete.tree');
SELECT (SELECT count(*) FROM tree) AS temporary, (SELECT count(*) FROM expiry_delete.tree) AS target;
SET search_path = expiry_delete;

-- The rate limit spaces the batches: 11 rows at 40 a second take a quarter of a second.
INSERT INTO added SELECT generate_series(1, 11);
SET idem.expiry_rate_limit = 40;
SELECT clock_timestamp() AS began \gset
CALL idem.expire('added');
SELECT clock_timestamp() - :'began' >= interval '250 ms' AS slowed, count(*) FROM added;

RESET ROLE;
SET client_min_messages = warning;
DROP SCHEMA expiry_delete CASCADE;
DROP OWNED BY regress_expiry_owner;
DROP ROLE regress_expiry_owner;
ALTER DATABASE :"DBNAME" RESET idem.expiry_enabled;
