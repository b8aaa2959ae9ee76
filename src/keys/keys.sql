
CREATE FUNCTION idem.create_key_table(name text, ttl interval DEFAULT '24 hours') RETURNS regclass
    AS 'MODULE_PATHNAME', 'idem_create_key_table' LANGUAGE c;
COMMENT ON FUNCTION idem.create_key_table IS
    'make a table of idempotency keys, or set its ttl (NULL: keys never expire)';

CREATE FUNCTION idem.once(keys regclass, key text) RETURNS boolean
    AS 'MODULE_PATHNAME', 'idem_once' LANGUAGE c COST 100;
COMMENT ON FUNCTION idem.once IS 'true the first time a key is seen';

CREATE FUNCTION idem.once_each(keys regclass, batch text[]) RETURNS SETOF text
    AS 'MODULE_PATHNAME', 'idem_once_each' LANGUAGE c COST 1000;
COMMENT ON FUNCTION idem.once_each IS 'the keys of a batch that are seen for the first time, each once';

CREATE FUNCTION idem.execute_once(keys regclass, key text, sql text, request jsonb DEFAULT NULL,
                                  params jsonb DEFAULT NULL) RETURNS jsonb
    AS 'MODULE_PATHNAME', 'idem_execute_once' LANGUAGE c COST 1000;
COMMENT ON FUNCTION idem.execute_once IS 'run SQL the first time a key is seen, and replay its result after that';

CREATE FUNCTION idem.claim(keys regclass, key text, request jsonb DEFAULT NULL,
                           lease interval DEFAULT '5 minutes', takeover boolean DEFAULT true,
                           OUT outcome text, OUT token bigint, OUT attempt int,
                           OUT response text, OUT status_code int, OUT retry_after interval)
    AS 'MODULE_PATHNAME', 'idem_claim' LANGUAGE c COST 100;
COMMENT ON FUNCTION idem.claim IS
    'lease a key for an effect outside the database: new, retry, replay, busy, unknown or mismatch';

CREATE FUNCTION idem.complete(keys regclass, key text, token bigint, response text DEFAULT NULL,
                              status_code int DEFAULT NULL) RETURNS void
    AS 'MODULE_PATHNAME', 'idem_complete' LANGUAGE c COST 100;
COMMENT ON FUNCTION idem.complete IS 'finish a claimed key, and store the response that later claims replay';

CREATE FUNCTION idem.release(keys regclass, key text, token bigint) RETURNS void
    AS 'MODULE_PATHNAME', 'idem_release' LANGUAGE c COST 100;
COMMENT ON FUNCTION idem.release IS 'give up a claimed key whose effect did not happen, so that it can be retried';

CREATE FUNCTION idem.extend(keys regclass, key text, token bigint, lease interval) RETURNS void
    AS 'MODULE_PATHNAME', 'idem_extend' LANGUAGE c COST 100;
COMMENT ON FUNCTION idem.extend IS 'make the lease of a claimed key end this long from now';

CREATE FUNCTION idem.fingerprint(VARIADIC "any") RETURNS text
    AS 'MODULE_PATHNAME', 'idem_fingerprint' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 20;
COMMENT ON FUNCTION idem.fingerprint IS 'a key made from values, the same on every server and in every release';

CREATE FUNCTION idem.backoff(attempt int, base interval DEFAULT '1 second', cap interval DEFAULT '1 hour')
    RETURNS interval AS 'MODULE_PATHNAME', 'idem_backoff' LANGUAGE c PARALLEL SAFE;
COMMENT ON FUNCTION idem.backoff IS 'a random pause between zero and least(cap, base * 2^(attempt - 1))';
