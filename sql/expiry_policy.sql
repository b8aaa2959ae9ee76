-- set_ttl, drop_ttl and the view.  The worker is off, so that only CALL deletes.
ALTER DATABASE :"DBNAME" SET idem.expiry_enabled = off;
\set SHOW_CONTEXT never
SET intervalstyle = postgres;
CREATE SCHEMA expiry_policy;
SET search_path = expiry_policy;
CREATE VIEW policies AS
    SELECT target, ttl, time_column, last_run_at IS NOT NULL AS ran, last_deleted, total_deleted, last_error
    FROM idem.expiry WHERE target IN (SELECT oid FROM pg_class WHERE relnamespace = 'expiry_policy'::regnamespace)
    ORDER BY target::text COLLATE "C";
CREATE FUNCTION try(statement text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE statement;
    RETURN 'ok';
EXCEPTION WHEN OTHERS THEN
    RETURN SQLSTATE || ' ' || SQLERRM;
END $$;

CREATE TABLE events (id int, at timestamptz, "Seen At" timestamp, note text);
CREATE VIEW a_view AS TABLE events;
CREATE TEMP TABLE scratch (at timestamptz);
SELECT idem.create_key_table('keys');

-- Bad input changes nothing.
SELECT try('SELECT idem.' || call) FROM unnest(ARRAY[
    $$set_ttl(NULL, '1 day', 'at')$$,
    $$set_ttl('events', NULL, 'at')$$,
    $$set_ttl('events', '1 day', NULL)$$,
    $$set_ttl('events', '-1 second', 'at')$$,
    $$set_ttl('events', '100000 years', 'at')$$,
    $$set_ttl('events', '1 day', 'missing')$$,
    $$set_ttl('events', '1 day', 'xmin')$$,
    $$set_ttl('events', '1 day', 'note')$$,
    $$set_ttl('a_view', '1 day', 'at')$$,
    $$set_ttl('scratch', '1 day', 'at')$$,
    $$set_ttl('pg_authid', '1 day', 'rolvaliduntil')$$,
    $$set_ttl(1, '1 day', 'at')$$,
    $$set_ttl('keys', '1 day', 'expires_at')$$,
    $$set_ttl('keys', '0', 'lease_until')$$,
    $$drop_ttl('keys')$$,
    $$drop_ttl(NULL)$$,
    $$_register_key_table(NULL)$$,
    $$_register_key_table('events')$$]) AS call;
CALL idem.expire('events');
BEGIN READ ONLY;
SELECT idem.set_ttl('events', '1 day', 'at');
ROLLBACK;
TABLE policies;

-- No policy reaches keys through a partition or a parent.  The rows of a key table's child are not keys.
BEGIN;
CREATE TABLE split (LIKE keys INCLUDING ALL) PARTITION BY HASH (key);
CREATE TABLE split_0 PARTITION OF split FOR VALUES WITH (MODULUS 1, REMAINDER 0);
SELECT idem.set_ttl('split_0', '0', 'lease_until');
SELECT try($$SELECT idem.create_key_table('split')$$);
SELECT idem.drop_ttl('split_0'), idem.create_key_table('split');
CREATE TABLE parent (lease_until timestamptz);
ALTER TABLE keys INHERIT parent;
CREATE TABLE child () INHERITS (keys);
SELECT try(format('SELECT idem.set_ttl(%L, %L, %L)', target, '0', 'lease_until'))
FROM unnest('{split_0,parent,child}'::text[]) target;
ROLLBACK;

-- Saying the same again writes nothing, and a change rolls back.
SELECT idem.set_ttl('events', '1 day', ' AT ');
BEGIN;
SELECT idem.set_ttl('events', '1 day', 'at'), idem._register_key_table('keys'), idem.set_ttl('keys', '0', 'expires_at');
SELECT pg_current_xact_id_if_assigned() IS NULL AS wrote_nothing;
SELECT idem.drop_ttl('events');
ROLLBACK;

-- expire needs autocommit, and says so first.
INSERT INTO events VALUES (1, now() - interval '2 days', '2000-01-01'), (2, now(), '2000-01-01');
BEGIN;
CALL idem.expire('events');
ROLLBACK;
SELECT try($$CALL idem.expire()$$);
SELECT count(*) FROM events;
DO $$ BEGIN CALL idem.expire('events'); END $$;
TABLE policies;

-- A pass that deletes nothing leaves the row alone.  A new policy keeps the total.
SELECT last_run_at AS before FROM idem.expiry WHERE target = 'events'::regclass \gset
CALL idem.expire('events');
SELECT last_run_at = :'before' AS same FROM idem.expiry WHERE target = 'events'::regclass;
SELECT idem.set_ttl('events', '1 year', '"Seen At"');
CALL idem.expire('events');
TABLE policies;

-- Renames are followed, and a newcomer under the old name gets nothing.
DROP VIEW a_view;
ALTER TABLE events RENAME "Seen At" TO "it's; ""seen""";
ALTER TABLE events RENAME TO "Vi.sits";
ALTER TABLE "Vi.sits" ADD "Seen At" timestamp DEFAULT '2000-01-01';
CREATE TABLE events ("Seen At" timestamp);
INSERT INTO "Vi.sits" VALUES (3, NULL, now()), (4, NULL, '2000-01-01');
CALL idem.expire('"Vi.sits"');
SELECT id FROM "Vi.sits";
TABLE policies;

-- What a dump holds, and what a restore makes of it.
SELECT time_column FROM idem._policy WHERE time_column::text LIKE 'expiry\_policy."Vi%';
SELECT written, written::idem._column_ref AS read
FROM unnest(ARRAY['expiry_policy.keys.expires_at', 'expiry_policy.keys.gone', 'expiry_policy.gone.at', 'gone.keys.key',
                  'expiry_policy.keys.ctid', 'keys.key', '"', '']) AS written;

-- A column that no longer holds times fails the pass, not the ALTER TABLE.
ALTER TABLE "Vi.sits" ALTER "it's; ""seen""" TYPE text;
CALL idem.expire('"Vi.sits"');
TABLE policies;
ALTER TABLE "Vi.sits" ALTER "it's; ""seen""" TYPE date USING '2999-01-01';
CALL idem.expire('"Vi.sits"');
TABLE policies;

-- A policy goes with its column or its table, also when ordinary triggers are off.
SELECT idem.set_ttl('events', '1 day', '"Seen At"');
SELECT count(*) AS stored FROM idem._policy \gset
ALTER TABLE "Vi.sits" DROP "it's; ""seen""";
SET session_replication_role = replica;
DROP TABLE events;
RESET session_replication_role;
SELECT :stored - count(*) AS gone FROM idem._policy;
SELECT idem.drop_ttl('"Vi.sits"');
SELECT idem.set_ttl('"Vi.sits"', '1 day', 'at'), idem.drop_ttl('"Vi.sits"');
TABLE policies;

-- Only owners set, drop, run and see a policy; monitors see all but the error.
CREATE ROLE regress_expiry_owner;
CREATE ROLE regress_expiry_other;
CREATE ROLE regress_expiry_monitor IN ROLE pg_monitor;
GRANT USAGE ON SCHEMA idem, expiry_policy TO regress_expiry_owner, regress_expiry_other, regress_expiry_monitor;
CREATE TABLE owned AS SELECT date '2000-01-01' AS expires_at;
ALTER TABLE owned OWNER TO regress_expiry_owner;
GRANT ALL ON owned TO regress_expiry_other;
GRANT SELECT ON policies TO PUBLIC;
SET ROLE regress_expiry_owner;
SELECT idem.set_ttl('owned', '1 day', 'expires_at');
REVOKE DELETE ON owned FROM regress_expiry_owner;
CALL idem.expire();
TABLE policies;
GRANT DELETE ON owned TO regress_expiry_owner;
RESET ROLE;
REVOKE USAGE ON SCHEMA expiry_policy FROM regress_expiry_owner;
CALL idem.expire('owned');
GRANT USAGE ON SCHEMA expiry_policy TO regress_expiry_owner;
SET ROLE regress_expiry_monitor;
TABLE policies;
SET ROLE regress_expiry_other;
TABLE policies;
SELECT try('SELECT ' || call) FROM unnest(ARRAY[
    $$idem.set_ttl('owned', '0', 'expires_at')$$, $$idem.drop_ttl('owned')$$, $$idem._register_key_table('owned')$$,
    $$* FROM idem._policy$$]) AS call;
CALL idem.expire('owned');
CALL idem.expire(NULL);
SELECT count(*) FROM owned;
SET ROLE regress_expiry_owner;
CALL idem.expire();
SELECT count(*) FROM owned;
RESET ROLE;

SELECT name, boot_val, unit, context FROM pg_settings
WHERE name LIKE 'idem.expiry%' OR name = 'idem.history_ttl' ORDER BY name COLLATE "C";

SET client_min_messages = warning;
DROP SCHEMA expiry_policy CASCADE;
DROP OWNED BY regress_expiry_owner, regress_expiry_other, regress_expiry_monitor;
DROP ROLE regress_expiry_owner, regress_expiry_other, regress_expiry_monitor;
ALTER DATABASE :"DBNAME" RESET idem.expiry_enabled;
