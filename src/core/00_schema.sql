\echo Use "CREATE EXTENSION idem" to load this file. \quit

-- Whoever owns the schema could replace idem's objects, which run with more rights than theirs.
DO $$
DECLARE
    owner pg_catalog.pg_roles;
BEGIN
    SELECT r.* INTO owner
    FROM pg_catalog.pg_namespace n JOIN pg_catalog.pg_roles r ON r.oid OPERATOR(pg_catalog.=) n.nspowner
    WHERE n.nspname OPERATOR(pg_catalog.=) 'idem';
    IF NOT owner.rolsuper THEN
        RAISE insufficient_privilege USING
            MESSAGE = pg_catalog.format('schema "idem" belongs to the ordinary role %I; drop it or give it to a superuser',
                                        owner.rolname);
    END IF;
END
$$;

-- idem is left out of the path, so that nothing already in the schema can stand in for a built-in.
SET LOCAL search_path = pg_catalog, pg_temp;
