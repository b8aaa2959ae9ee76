
CREATE FUNCTION idem.upsert(target regclass, source text, key text[] = NULL, on_conflict text = 'update',
                            version_by text = NULL, delete_when text = NULL, checks text[] = NULL,
                            params jsonb = NULL) RETURNS jsonb
    AS 'MODULE_PATHNAME', 'idem_upsert' LANGUAGE c;
COMMENT ON FUNCTION idem.upsert IS 'insert, update or delete rows by key, leaving unchanged ones alone';
