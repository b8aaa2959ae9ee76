
-- See token.c.  The second sequence is left out of dumps, so that it counts from 1 after a restore.
CREATE SEQUENCE idem._tokens;
CREATE SEQUENCE idem._token_catch_ups;
SELECT pg_extension_config_dump('idem._tokens', '');
COMMENT ON SEQUENCE idem._tokens IS 'internal: all tokens and epochs';
COMMENT ON SEQUENCE idem._token_catch_ups IS 'internal: counts the times that tokens were checked against the clock';
