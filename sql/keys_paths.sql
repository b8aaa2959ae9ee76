-- The direct path and the path through SQL agree, and nothing on a table is skipped.
\i sql/include/keys.sql

CREATE SCHEMA keys_paths;
SET search_path = keys_paths;
SELECT idem.create_key_table('direct', '100 minutes');
CREATE TABLE checked (LIKE direct INCLUDING ALL, CHECK (true));
CREATE TABLE widened (note text DEFAULT 'n', LIKE direct INCLUDING ALL);
CREATE TABLE hashed (LIKE direct INCLUDING ALL) PARTITION BY HASH (key);
CREATE TABLE hashed_0 PARTITION OF hashed FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE hashed_1 PARTITION OF hashed FOR VALUES WITH (MODULUS 2, REMAINDER 1);
SELECT idem.create_key_table('hashed', '100 minutes');

-- A seeded walk through all functions.  Time passes in steps that never hit a deadline exactly.
CREATE FUNCTION walk(keys regclass) RETURNS TABLE (step int, answer text, state text) LANGUAGE plpgsql AS $$
DECLARE
    tokens bigint[] := array_fill(1, '{6}');
    k int;
    request jsonb;
    dice float8;
    c record;
BEGIN
    PERFORM setseed(0.25);
    FOR i IN 1..500 LOOP
        SELECT i, 1 + floor(random() * 6), CASE WHEN random() < 0.1 THEN '1' END, random(), 'done' INTO step, k, request, dice, answer;
        BEGIN
            IF dice < 0.40 THEN
                c := idem.claim(keys, k::text, request, '30 minutes', dice < 0.2);
                tokens[k] := coalesce(c.token, tokens[k]);
                answer := concat_ws(' ', c.outcome, c.attempt, c.response, c.status_code, round(extract(epoch FROM c.retry_after) / 600));
            ELSIF dice < 0.48 THEN PERFORM idem.complete(keys, k::text, tokens[k], 'body' || i, i);
            ELSIF dice < 0.60 THEN PERFORM idem.release(keys, k::text, tokens[k]);
            ELSIF dice < 0.68 THEN PERFORM idem.extend(keys, k::text, tokens[k], '110 minutes');
            ELSIF dice < 0.72 THEN answer := idem.once(keys, k::text);
            ELSIF dice < 0.74 THEN answer := 'batch ' || ARRAY(SELECT idem.once_each(keys, ARRAY[k, 1]::text[]))::text;
            ELSIF dice < 0.80 THEN answer := 'executed ' || idem.execute_once(keys, k::text, 'SELECT $3', request, to_jsonb(i))::text;
            ELSIF dice < 0.84 THEN EXECUTE format('DELETE FROM %s WHERE key = %L', keys, k);
            ELSE EXECUTE format('UPDATE %s SET expires_at = expires_at - $1, lease_until = lease_until - $1', keys) USING interval '40 minutes';
            END IF;
        EXCEPTION WHEN SQLSTATE 'ID000' THEN
            answer := SQLSTATE;
        END;
        EXECUTE format('SELECT (completed, attempt, token IS NULL, request, status_code, response,
                                round(extract(epoch FROM expires_at - now()) / 600), round(extract(epoch FROM lease_until - now()) / 600))
                        FROM %s WHERE key = $1 AND expires_at > now()', keys) INTO state USING k::text;
        RETURN NEXT;
    END LOOP;
END $$;
CREATE TABLE walked AS SELECT * FROM walk('direct');
SELECT string_agg(DISTINCT split_part(answer, ' ', 1) COLLATE "C", ' ') FROM walked;
SELECT keys, (SELECT count(*) FROM (SELECT * FROM walk(keys) INTERSECT TABLE walked) same)
FROM unnest('{checked,widened,hashed}'::regclass[]) keys;

-- From here on each change meets a table that has just been used on the direct path.
CREATE PROCEDURE afresh(change text) LANGUAGE plpgsql SET client_min_messages = warning AS $$
BEGIN
    DROP TABLE IF EXISTS keys CASCADE;
    PERFORM idem.create_key_table('keys');
    PERFORM idem.once('keys', 'old');
    EXECUTE change;
END $$;

-- Constraints.
CALL afresh($$ALTER TABLE keys ADD CHECK (key <> 'bad')$$);
SELECT left(pg_temp.try($$SELECT idem.once('keys', 'bad')$$), 5);
CALL afresh('TRUNCATE keys; ALTER TABLE keys ALTER request SET NOT NULL');
SELECT left(pg_temp.try($$SELECT idem.once('keys', 'k')$$), 5);
CALL afresh($$CREATE TABLE known (key text PRIMARY KEY); ALTER TABLE keys ADD FOREIGN KEY (key) REFERENCES known NOT VALID$$);
SELECT left(pg_temp.try($$SELECT idem.once('keys', 'k')$$), 5);
CALL afresh('CREATE UNIQUE INDEX ON keys (upper(key))');
SELECT left(pg_temp.try($$SELECT idem.once('keys', 'OLD')$$), 5);
SELECT left(pg_temp.try($$SELECT count(idem.once('hashed_0', 'key' || g)) FROM generate_series(1, 20) g$$), 5);

-- Indexes: idem's two, after inserts and updates, and a third.
SET enable_seqscan = off;
CALL afresh('SELECT');
SELECT idem.complete('keys', 'k', token, status_code => 201) FROM idem.claim('keys', 'k');
SELECT key FROM keys WHERE expires_at > now() ORDER BY expires_at;
CREATE INDEX ON keys (status_code);
SELECT idem.complete('keys', 'l', token, status_code => 201) FROM idem.claim('keys', 'l');
SELECT count(*) FROM keys WHERE status_code = 201;
RESET enable_seqscan;

-- Added columns get their defaults.
CALL afresh($$ALTER TABLE keys ADD source text DEFAULT 'queue', ADD size int GENERATED ALWAYS AS (length(key)) STORED$$);
SELECT idem.once('keys', 'four');
SELECT source, size FROM keys WHERE key = 'four';

-- Triggers fire for writes only.  One may call idem again; one that drops a write fails the call.
CREATE FUNCTION watch() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.key = 'dropped' OR NEW.response = 'dropped' THEN RETURN NULL; END IF;
    RAISE NOTICE '% %', TG_OP, NEW.key;
    IF NEW.key = 'outer' THEN
        ALTER SCHEMA keys_paths RENAME TO keys_renamed;
        PERFORM idem.once(TG_RELID, 'inner');
        ALTER SCHEMA keys_renamed RENAME TO keys_paths;
    END IF;
    RETURN NEW;
END $$;
CALL afresh('CREATE TRIGGER watch BEFORE INSERT OR UPDATE ON keys FOR EACH ROW EXECUTE FUNCTION watch()');
SELECT idem.once('keys', 'outer'), idem.once('keys', 'inner'), idem.once('keys', 'old');
SELECT pg_temp.try($$SELECT idem.once('keys', 'dropped')$$);
SELECT pg_temp.try($$SELECT idem.complete('keys', 'k', token, 'dropped') FROM idem.claim('keys', 'k')$$);
SELECT idem.complete('keys', 'k', token) FROM idem.claim('keys', 'k');

-- Two tables that swap names keep their own keys.
ALTER TABLE keys RENAME TO former;
ALTER TABLE checked RENAME TO keys;
SELECT idem.once('former', 'old'), idem.once('keys', 'old');

-- An inheritance child's rows are not the table's keys.
CALL afresh($$CREATE TABLE archive () INHERITS (keys); INSERT INTO archive (key, completed) VALUES ('k', false)$$);
SELECT idem.once('keys', 'k'), idem.once('keys', 'k');
SELECT tableoid::regclass, completed FROM keys WHERE key = 'k' ORDER BY completed;

-- A published table without a replica identity cannot be updated.
SET client_min_messages = error;
CALL afresh('ALTER TABLE keys REPLICA IDENTITY NOTHING');
CREATE PUBLICATION keys_publication FOR TABLE keys;
SELECT pg_temp.try($$SELECT idem.complete('keys', 'k', token) FROM idem.claim('keys', 'k')$$);
DROP PUBLICATION keys_publication;

DROP SCHEMA keys_paths CASCADE;
