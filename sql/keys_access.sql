-- Privileges, row security, read-only transactions and search_path.
\i sql/include/keys.sql

CREATE ROLE regress_keys_owner;
CREATE ROLE regress_keys_user;
CREATE SCHEMA keys_app AUTHORIZATION regress_keys_owner;
GRANT USAGE ON SCHEMA idem, keys_app TO regress_keys_owner, regress_keys_user;

-- Tries every function on a new key as the user, and lists the distinct outcomes.
CREATE FUNCTION pg_temp.try_all(keys regclass = NULL) RETURNS SETOF text LANGUAGE sql SET role = regress_keys_user AS $$
    SELECT DISTINCT pg_temp.try(format(call, coalesce(keys, 'keys_app.keys'::text::regclass)::oid, gen_random_uuid())) COLLATE "C"
    FROM unnest(ARRAY[
        'SELECT idem.once(%s, %L)', 'SELECT idem.once_each(%s, ARRAY[%L])', 'SELECT idem.execute_once(%s, %L, ''SELECT'')',
        'SELECT idem.complete(%1$s, %2$L, token) FROM idem.claim(%1$s, %2$L)',
        'SELECT idem.release(%1$s, %2$L, token) FROM idem.claim(%1$s, %2$L)',
        'SELECT idem.extend(%1$s, %2$L, token, ''1s'') FROM idem.claim(%1$s, %2$L)']) call
    ORDER BY 1 $$;

SET ROLE regress_keys_owner;
SELECT idem.create_key_table('keys_app.keys');
SET ROLE regress_keys_user;
SELECT pg_temp.try($$SELECT idem.create_key_table('keys_app.mine')$$);
SELECT pg_temp.try($$SELECT idem.create_key_table('keys_app.keys', '1 second')$$);
RESET ROLE;
SELECT relowner::regrole FROM pg_class WHERE oid = 'keys_app.keys'::regclass;

-- It takes all three privileges, on the table or on its columns, at each call.
SELECT pg_temp.try_all();
GRANT SELECT ON keys_app.keys TO regress_keys_user;
SELECT pg_temp.try_all();
GRANT INSERT ON keys_app.keys TO regress_keys_user;
SELECT pg_temp.try_all();
GRANT UPDATE (completed, attempt, expires_at, lease_until, token, request, status_code) ON keys_app.keys TO regress_keys_user;
SELECT pg_temp.try_all();
GRANT UPDATE (response) ON keys_app.keys TO regress_keys_user;
SELECT pg_temp.try_all();
REVOKE USAGE ON SCHEMA keys_app FROM regress_keys_user;
SELECT pg_temp.try_all('keys_app.keys');
GRANT USAGE ON SCHEMA keys_app TO regress_keys_user;
REVOKE SELECT ON keys_app.keys FROM regress_keys_user;
GRANT SELECT (key, completed, attempt, expires_at, lease_until, token, request, status_code) ON keys_app.keys TO regress_keys_user;
SELECT pg_temp.try_all();
GRANT SELECT (response) ON keys_app.keys TO regress_keys_user;

-- Row security: another's key is neither replayed nor taken.
SELECT idem.complete('keys_app.keys', 'theirs', token, 'secret') FROM idem.claim('keys_app.keys', 'theirs');
ALTER TABLE keys_app.keys ADD tenant name DEFAULT current_user, ENABLE ROW LEVEL SECURITY;
SELECT left(outcome, 5) FROM pg_temp.try_all() outcome;
CREATE POLICY own ON keys_app.keys USING (tenant = current_user);
SELECT pg_temp.try_all();
SET ROLE regress_keys_user;
SELECT pg_temp.try($$SELECT idem.claim('keys_app.keys', 'theirs')$$);
SELECT idem.once('keys_app.keys', 'mine'), idem.once('keys_app.keys', 'mine');

-- The SQL of execute_once runs as the caller.
SELECT idem.execute_once('keys_app.keys', 'who', 'SELECT to_jsonb(current_user)');
RESET ROLE;
SELECT response FROM idem.claim('keys_app.keys', 'theirs');

-- Row security alone is enough to leave the direct path.
SELECT idem.create_key_table('keys_app.plain');
GRANT SELECT, INSERT, UPDATE ON keys_app.plain TO regress_keys_user;
SELECT pg_temp.try_all('keys_app.plain');
ALTER TABLE keys_app.plain ENABLE ROW LEVEL SECURITY;
SELECT left(outcome, 5) FROM pg_temp.try_all('keys_app.plain') outcome;

-- A read-only transaction is refused, even for a repeat.
BEGIN READ ONLY;
SELECT pg_temp.try('SELECT idem.' || call) FROM unnest(ARRAY[
    $$create_key_table('keys_app.keys')$$, $$once('keys_app.keys', 'mine')$$, $$once_each('keys_app.keys', '{}')$$,
    $$execute_once('keys_app.keys', 'k', 'SELECT')$$, $$claim('keys_app.keys', 'k')$$, $$complete('keys_app.keys', 'k', 1)$$,
    $$release('keys_app.keys', 'k', 1)$$, $$extend('keys_app.keys', 'k', 1, '1s')$$]) call;
COMMIT;

-- Objects ahead of pg_catalog in the path change nothing, while triggers keep the caller's path.
CREATE SCHEMA keys_trap;
DO $$
DECLARE
    type text;
BEGIN
    FOREACH type IN ARRAY '{text,bool,int8,timestamptz}'::text[] LOOP
        EXECUTE format('CREATE FUNCTION keys_trap.never(%1$s, %1$s) RETURNS bool LANGUAGE sql RETURN false', type);
        EXECUTE format('CREATE OPERATOR keys_trap.= (LEFTARG = %1$s, RIGHTARG = %1$s, FUNCTION = keys_trap.never)', type);
        EXECUTE format('CREATE DOMAIN keys_trap.%s AS point', type);
    END LOOP;
END $$;
CREATE FUNCTION keys_trap.clock_timestamp() RETURNS timestamptz LANGUAGE sql RETURN timestamptz '2000-01-01';
CREATE FUNCTION keys_trap.past(timestamptz, interval) RETURNS timestamptz LANGUAGE sql RETURN timestamptz '2000-01-01';
CREATE OPERATOR keys_trap.+ (LEFTARG = timestamptz, RIGHTARG = interval, FUNCTION = keys_trap.past);
CREATE TABLE keys_trap.audit (key text);
CREATE FUNCTION keys_app.note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO audit VALUES (NEW.key); RETURN NEW; END';
SET search_path = keys_trap, pg_catalog;
SELECT idem.create_key_table('keys_app.trapped');
CREATE TRIGGER note AFTER INSERT OR UPDATE ON keys_app.trapped FOR EACH ROW EXECUTE FUNCTION keys_app.note();
SELECT idem.complete('keys_app.trapped', 'k', token, 'done') FROM idem.claim('keys_app.trapped', 'k');
SELECT outcome, response FROM idem.claim('keys_app.trapped', 'k');
SELECT count(*) FROM audit;
RESET search_path;

SET client_min_messages = warning;
DROP SCHEMA keys_app, keys_trap CASCADE;
DROP FUNCTION pg_temp.try_all;
REVOKE USAGE ON SCHEMA idem FROM regress_keys_owner, regress_keys_user;
DROP ROLE regress_keys_owner, regress_keys_user;
