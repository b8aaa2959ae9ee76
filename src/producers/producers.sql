
CREATE TABLE idem._producers (
    producer  text COLLATE "C" PRIMARY KEY,
    owner     idem._role_ref NOT NULL,
    epoch     bigint NOT NULL,
    opened_at timestamptz NOT NULL
);

-- Each batch updates its row, so pages keep room for the new version.
CREATE TABLE idem._producer_streams (
    producer   text COLLATE "C",
    stream     text COLLATE "C",
    first_seq  bigint NOT NULL,
    last_seq   bigint NOT NULL,
    updated_at timestamptz NOT NULL,
    PRIMARY KEY (producer, stream)
) WITH (fillfactor = 70);

SELECT pg_extension_config_dump('idem._producers', '');
SELECT pg_extension_config_dump('idem._producer_streams', '');

CREATE FUNCTION idem.open_producer(producer text, owner text = NULL) RETURNS bigint
    AS 'MODULE_PATHNAME', 'idem_open_producer' LANGUAGE c;

CREATE FUNCTION idem.accept(producer text, epoch bigint, stream text, first_seq bigint,
                            last_seq bigint = NULL, allow_gaps boolean = false) RETURNS boolean
    AS 'MODULE_PATHNAME', 'idem_accept' LANGUAGE c;

CREATE FUNCTION idem.drop_producer(producer text) RETURNS void
    AS 'MODULE_PATHNAME', 'idem_drop_producer' LANGUAGE c;

CREATE VIEW idem.producers WITH (security_barrier) AS
SELECT p.producer, p.epoch, s.stream, s.last_seq, coalesce(s.updated_at, p.opened_at) AS updated_at
FROM idem._producers p LEFT JOIN idem._producer_streams s USING (producer)
WHERE pg_has_role(p.owner::oid, 'USAGE') OR pg_has_role('pg_monitor', 'USAGE');

GRANT SELECT ON idem.producers TO PUBLIC;

COMMENT ON TABLE idem._producers IS 'internal: each producer''s owner and current epoch';
COMMENT ON TABLE idem._producer_streams IS 'internal: where each stream started, and how far it has come';
COMMENT ON FUNCTION idem.open_producer IS 'start a new epoch of a producer, which fences all older ones';
COMMENT ON FUNCTION idem.accept IS 'true for the next batch of a stream, false for one already seen';
COMMENT ON FUNCTION idem.drop_producer IS 'forget a producer and the positions of its streams';
COMMENT ON VIEW idem.producers IS 'each producer''s epoch and the position of each of its streams';
