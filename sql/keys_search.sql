-- The direct path's search of the index finds what SQL finds, in a tree of any shape.
\i sql/include/keys.sql

CREATE SCHEMA keys_search;
SET search_path = keys_search;

-- Copies, so that background expiry leaves them alone.
SELECT idem.create_key_table('model');
CREATE TABLE direct (LIKE model INCLUDING ALL) WITH (autovacuum_enabled = off);
CREATE TABLE checked (LIKE model INCLUDING ALL, CHECK (true));

-- Keys that begin with one another, bytes above 127, and long keys, which the index compresses if it can.
CREATE TABLE samples AS
SELECT row_number() OVER (ORDER BY md5(key)) AS n, key
FROM (SELECT DISTINCT unnest(ARRAY[
          g::text,
          repeat('a', g),
          repeat('é', g % 50) || g,
          repeat('z', 1000) || g,
          (SELECT string_agg(md5(g || '.' || i), '') FROM generate_series(1, 1 + g % 32) i)]) AS key
      FROM generate_series(1, 1000) g) keys;

-- Offers every nth sample to both tables.
CREATE FUNCTION offer(nth int, OUT new bigint, OUT disagreements bigint) LANGUAGE sql AS $$
    SELECT count(*) FILTER (WHERE ours), count(*) FILTER (WHERE ours <> theirs)
    FROM samples, idem.once('direct', key) ours, idem.once('checked', key) theirs WHERE n % nth = 0 $$;

-- Offers a table's keys again.  A key that the search missed would take a transaction id.
CREATE FUNCTION repeat_all(keys regclass, OUT repeats bigint, OUT wrote boolean, OUT searches_a_key numeric)
LANGUAGE plpgsql AS $$
DECLARE
    index regclass := (SELECT indexrelid FROM pg_index WHERE indrelid = keys AND indisprimary);
    known text[];
    before bigint;
BEGIN
    EXECUTE format('SELECT array_agg(key) FROM %s', keys) INTO known;
    before := pg_stat_get_xact_numscans(index);
    SELECT count(*) INTO repeats FROM unnest(known) key WHERE NOT idem.once(keys, key);
    searches_a_key := round((pg_stat_get_xact_numscans(index) - before)::numeric / repeats, 1);
    wrote := pg_current_xact_id_if_assigned() IS NOT NULL;
END $$;

-- From no root to several levels.  A key with one entry needs no scan after the search.
SELECT * FROM offer(1000);
SELECT * FROM repeat_all('direct');
SELECT * FROM offer(2);
SELECT * FROM offer(1);
SELECT * FROM repeat_all('direct');

-- Entries of deleted rows; then deleted pages, and keys that are left only as boundaries between pages.
DELETE FROM direct WHERE key < 'b';
DELETE FROM checked WHERE key < 'b';
SELECT * FROM offer(3);
VACUUM direct;
SELECT * FROM offer(2);

-- A key's last entry is not its live row's once space is reused.
UPDATE direct SET expires_at = expires_at + interval '1 second';
SELECT repeats, wrote FROM repeat_all('direct');
SELECT * FROM offer(1);
REINDEX TABLE direct;
SELECT * FROM repeat_all('direct');

-- One key's entries fill many pages, and the live one is the first.
TRUNCATE direct;
SELECT count(idem.once('direct', key)) FROM samples WHERE n <= 100;
BEGIN;
DO $$
DECLARE
    bulky text := (SELECT key FROM direct WHERE key !~ '^(aa|zz)' ORDER BY length(key) DESC, key LIMIT 1);
BEGIN
    FOR i IN 1..1000 LOOP
        UPDATE direct SET expires_at = expires_at + interval '1 second' WHERE key = bulky;
    END LOOP;
END $$;
ROLLBACK;
SELECT repeats, wrote FROM repeat_all('direct');
VACUUM direct;
SELECT repeats, wrote FROM repeat_all('direct');

-- An index that held NULLs before it became the primary key.
CREATE TABLE adopted (LIKE model INCLUDING DEFAULTS);
ALTER TABLE adopted ALTER key DROP NOT NULL;
CREATE UNIQUE INDEX adopted_key ON adopted (key);
INSERT INTO adopted (key) SELECT NULL FROM generate_series(1, 2000);
DELETE FROM adopted;
ALTER TABLE adopted ADD PRIMARY KEY USING INDEX adopted_key;
SELECT count(*) FROM idem.once_each('adopted', ARRAY(SELECT key FROM samples WHERE n <= 100));
SELECT count(*) FROM samples WHERE idem.once('adopted', key);
SELECT * FROM repeat_all('adopted');

-- Another collation orders the index differently, so its table takes the path through SQL.
CREATE TABLE collated (LIKE model INCLUDING ALL);
SELECT coalesce(to_regcollation('"und-x-icu"'), to_regcollation('"en_US"'), '"default"') AS collation \gset
ALTER TABLE collated ALTER key TYPE text COLLATE :collation;
SELECT count(*) FROM samples WHERE idem.once('collated', key);
SELECT repeats, wrote FROM repeat_all('collated');

SET client_min_messages = warning;
DROP SCHEMA keys_search CASCADE;
