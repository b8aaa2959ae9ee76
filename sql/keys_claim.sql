-- claim, complete, release, extend and backoff.
\i sql/include/keys.sql

SELECT idem.create_key_table('keys', '1 hour');

-- A claim's answer, with the token only as present or not, and retry_after in minutes.
CREATE FUNCTION pg_temp.claim(key text, request jsonb = NULL, lease interval = '5 minutes', takeover boolean = true)
RETURNS text LANGUAGE sql AS $$
    SELECT jsonb_strip_nulls(to_jsonb(c) || jsonb_build_object(
        'token', token > 0, 'retry_after', round(extract(epoch FROM retry_after) / 60)))::text
    FROM idem.claim('keys', key, request, lease, takeover) c $$;
CREATE FUNCTION pg_temp.token(text) RETURNS bigint LANGUAGE sql AS 'SELECT token FROM keys WHERE key = $1';
CREATE PROCEDURE pg_temp.wait(span interval) LANGUAGE sql AS
    'UPDATE keys SET expires_at = expires_at - span, lease_until = lease_until - span';
CREATE TEMP VIEW minutes AS
    SELECT key, round(extract(epoch FROM lease_until - now()) / 60) AS lease,
           round(extract(epoch FROM expires_at - now()) / 60) AS life FROM keys ORDER BY key;

-- New, busy, mismatch and replay.  The first completion stands.
SELECT pg_temp.claim('k', '{"a": 1, "b": 2}');
SELECT pg_temp.claim('k', request) FROM unnest(ARRAY['{"b": 2.0, "a": 1}', '{"a": 1}', NULL]::jsonb[]) request;
SELECT request::text = idem.fingerprint('{"a": 1, "b": 2}'::jsonb) FROM keys;
CALL pg_temp.wait('4 minutes');
SELECT idem.complete('keys', 'k', pg_temp.token('k'), '{"z": 1.50,  "a": "declined"}', 402);
TABLE minutes;
SELECT pg_temp.token('k') AS token \gset
BEGIN;
SELECT idem.complete('keys', 'k', :token, 'second', 200), idem.release('keys', 'k', :token), idem.extend('keys', 'k', :token, '1 day');
SELECT pg_temp.claim('k', '{"a": 1, "b": 2}'), pg_current_xact_id_if_assigned();
COMMIT;
SELECT pg_temp.claim('k', '{"a": 2}');
TABLE minutes;

-- After expiry the holder is fenced, and the key is new for any request, with a higher token.
CALL pg_temp.wait('61 minutes');
SELECT pg_temp.try(format('SELECT idem.complete(''keys'', ''k'', %s)', :token));
SELECT pg_temp.claim('k', '{"a": 2}');
SELECT pg_temp.token('k') > :token, response, status_code FROM keys;
TRUNCATE keys;

-- A lease that runs out: unknown, or else a takeover that fences the first holder.
SELECT token FROM idem.claim('keys', 'k') \gset
CALL pg_temp.wait('10 minutes');
SELECT pg_temp.claim('k', takeover => false);
SELECT pg_temp.claim('k');
TABLE minutes;
SELECT pg_temp.try(format('SELECT idem.%s(''keys'', ''k'', %s%s)', name, :token, rest))
FROM (VALUES ('complete', ''), ('release', ''), ('extend', ', ''1 hour''')) calls (name, rest);

-- Release can be repeated, ends the lease for good, and allows a retry even without takeover.
SELECT idem.release('keys', 'k', pg_temp.token('k')) FROM generate_series(1, 2);
SELECT pg_temp.try($$SELECT idem.extend('keys', 'k', pg_temp.token('k'), '1 minute')$$);
SELECT pg_temp.claim('k', '1');
SELECT pg_temp.claim('k', takeover => false);

-- A holder that is merely late may extend and complete.  A key lives at least as long as its lease.
CALL pg_temp.wait('10 minutes');
SELECT idem.extend('keys', 'k', pg_temp.token('k'), '2 hours');
SELECT pg_temp.claim('long', lease => '3 hours');
TABLE minutes;
SELECT idem.extend('keys', 'k', pg_temp.token('k'), '1 minute');
CALL pg_temp.wait('10 minutes');
SELECT idem.complete('keys', 'k', pg_temp.token('k'));
SELECT pg_temp.claim('k');

-- A key's tokens rise even if its row came from a database whose tokens are ahead.
UPDATE keys SET token = 9000000000000000000, lease_until = NULL WHERE key = 'long';
SELECT token FROM idem.claim('keys', 'long');

-- Responses: empty, stored out of line, and of the greatest size.
SELECT string_agg(md5(g::text), '') AS noise FROM generate_series(1, 500) g \gset
CREATE TEMP TABLE bodies AS SELECT * FROM (VALUES ('1', ''), ('2', :'noise'), ('3', repeat('x', 16777216))) v (key, body);
SELECT count(idem.complete('keys', key, token, body)) FROM bodies, idem.claim('keys', key);
TRUNCATE bodies;
SELECT length(response), response IN ('', :'noise', repeat('x', 16777216)) FROM generate_series(1, 3) g, idem.claim('keys', g::text);

-- Bad arguments.
SELECT pg_temp.try('SELECT idem.' || call) FROM unnest(ARRAY[
    $$claim(NULL, 'x')$$, $$claim('keys', NULL)$$, $$claim('keys', '')$$, $$claim('keys', 'x', lease => NULL)$$,
    $$claim('keys', 'x', lease => '0')$$, $$claim('keys', 'x', lease => '-1 second')$$, $$claim('keys', 'x', takeover => NULL)$$,
    $$complete(NULL, 'x', 1)$$, $$complete('keys', NULL, 1)$$, $$complete('keys', 'x', NULL)$$, $$complete('keys', 'x', 1)$$,
    $$complete('keys', 'x', 1, repeat('x', 16777217))$$,
    $$release(NULL, 'x', 1)$$, $$release('keys', NULL, 1)$$, $$release('keys', 'x', NULL)$$,
    $$extend(NULL, 'x', 1, '1s')$$, $$extend('keys', NULL, 1, '1s')$$, $$extend('keys', 'x', NULL, '1s')$$,
    $$extend('keys', 'x', 1, NULL)$$, $$extend('keys', 'x', 1, '0')$$,
    $$backoff(NULL)$$, $$backoff(1, NULL)$$, $$backoff(1, cap => NULL)$$, $$backoff(0)$$, $$backoff(1, '-1s')$$]) call;

-- backoff fills the range from zero to its ceiling.
SELECT attempt, min(pause) BETWEEN '0' AND ceiling * 0.1, max(pause) BETWEEN ceiling * 0.9 AND ceiling
FROM (VALUES (1, interval '1s'), (4, '8s'), (13, '1h'), (2147483647, '1h')) v (attempt, ceiling),
     LATERAL (SELECT idem.backoff(attempt) AS pause FROM generate_series(1, 1000)) draws
GROUP BY attempt, ceiling ORDER BY attempt;
SELECT idem.backoff(5, '0'), idem.backoff(5, cap => '0');

DROP VIEW minutes;
DROP TABLE keys;
