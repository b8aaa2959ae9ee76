-- Helpers for the tests of the ledger.
\set ECHO none
\pset format unaligned
\pset tuples_only on
\set VERBOSITY terse
-- The code and message of the error that a statement raises.
CREATE FUNCTION pg_temp.try(statement text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE statement;
    RETURN 'no error';
EXCEPTION WHEN OTHERS THEN
    RETURN SQLSTATE || ' ' || regexp_replace(SQLERRM, '(until|token) [0-9][-0-9 :.+]*', '\1 _ ');
END $$;
\set ECHO all
