
CREATE FUNCTION idem.replace_partition(target regclass, partition_key text, source text, partition_by text = NULL,
                                       on_empty text = 'error', checks text[] = NULL, time_zone text = NULL,
                                       params jsonb = NULL) RETURNS jsonb
    AS 'MODULE_PATHNAME', 'idem_replace_partition' LANGUAGE c;
COMMENT ON FUNCTION idem.replace_partition IS 'make one slice of a table equal to a source, writing only the difference';

CREATE FUNCTION idem.replace_partitions(target regclass, source text, grain text = NULL, partition_by text = NULL,
                                        checks text[] = NULL, time_zone text = NULL, params jsonb = NULL) RETURNS jsonb
    AS 'MODULE_PATHNAME', 'idem_replace_partitions' LANGUAGE c;
COMMENT ON FUNCTION idem.replace_partitions IS 'replace exactly the slices that a source has rows for';

CREATE FUNCTION idem.replace_where(target regclass, predicate text, source text, on_empty text = 'error',
                                   checks text[] = NULL, params jsonb = NULL) RETURNS jsonb
    AS 'MODULE_PATHNAME', 'idem_replace_where' LANGUAGE c;
COMMENT ON FUNCTION idem.replace_where IS 'make the rows that match a predicate equal to a source';
