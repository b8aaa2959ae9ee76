
-- A stored reference to a role; see role_ref.c.  Cast it to oid to use it.
CREATE TYPE idem._role_ref;

CREATE FUNCTION idem._role_ref_in(cstring) RETURNS idem._role_ref
    AS 'MODULE_PATHNAME', 'idem_role_ref_in' LANGUAGE c STABLE STRICT PARALLEL SAFE;
CREATE FUNCTION idem._role_ref_out(idem._role_ref) RETURNS cstring
    AS 'MODULE_PATHNAME', 'idem_role_ref_out' LANGUAGE c STABLE STRICT PARALLEL SAFE;
CREATE FUNCTION idem._role_ref_recv(internal) RETURNS idem._role_ref
    AS 'MODULE_PATHNAME', 'idem_role_ref_recv' LANGUAGE c STABLE STRICT PARALLEL SAFE;
CREATE FUNCTION idem._role_ref_send(idem._role_ref) RETURNS bytea
    AS 'MODULE_PATHNAME', 'idem_role_ref_send' LANGUAGE c STABLE STRICT PARALLEL SAFE;

CREATE TYPE idem._role_ref (INPUT = idem._role_ref_in, OUTPUT = idem._role_ref_out,
                            RECEIVE = idem._role_ref_recv, SEND = idem._role_ref_send, LIKE = oid);
CREATE CAST (idem._role_ref AS oid) WITHOUT FUNCTION;
CREATE CAST (oid AS idem._role_ref) WITHOUT FUNCTION AS ASSIGNMENT;

COMMENT ON TYPE idem._role_ref IS 'internal: a role, which may be missing after a restore';
COMMENT ON FUNCTION idem._role_ref_in IS 'internal: I/O';
COMMENT ON FUNCTION idem._role_ref_out IS 'internal: I/O';
COMMENT ON FUNCTION idem._role_ref_recv IS 'internal: I/O';
COMMENT ON FUNCTION idem._role_ref_send IS 'internal: I/O';
