-- Helpers for the tests of keys.
\set ECHO none
\pset format unaligned
\pset tuples_only on
\pset null NULL
SET IntervalStyle = postgres;
-- Shows the SQLSTATE and primary message of a statement, without tokens, which vary.
CREATE FUNCTION pg_temp.try(statement text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE statement;
    RETURN 'ok';
EXCEPTION WHEN OTHERS THEN
    RETURN concat(SQLSTATE, ': ', regexp_replace(SQLERRM, '[0-9]{12,}', 'N'));
END $$;
\set ECHO all
