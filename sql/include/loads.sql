-- Helpers for the tests of loads.
\set ECHO none
\pset format unaligned
\pset tuples_only on
\pset null NULL
SET DateStyle = ISO;
SET IntervalStyle = postgres;
SET TimeZone = 'UTC';

-- Calls idem.CALL, and shows the counts that are not zero, or the SQLSTATE and the primary message.
CREATE FUNCTION pg_temp.try(call text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    result jsonb;
BEGIN
    EXECUTE 'SELECT idem.' || call INTO result;
    RETURN (SELECT pg_catalog.string_agg(pg_catalog.concat(key, '=', value), ' ')
            FROM pg_catalog.jsonb_each_text(result)
            WHERE value OPERATOR(pg_catalog.<>) ALL ('{0,ok,UTC}'));
EXCEPTION WHEN OTHERS THEN
    RETURN pg_catalog.concat(SQLSTATE, ': ', SQLERRM);
END $$;
\set ECHO all
