
CREATE FUNCTION idem.lint(sql text, params jsonb = NULL) RETURNS TABLE (rule text, message text)
    AS 'MODULE_PATHNAME', 'idem_lint' LANGUAGE c ROWS 5;

CREATE FUNCTION idem.verify(sql text, params jsonb = NULL) RETURNS jsonb
    AS 'MODULE_PATHNAME', 'idem_verify' LANGUAGE c;

COMMENT ON FUNCTION idem.lint IS 'find what makes SQL unsafe to run again, without running it';
COMMENT ON FUNCTION idem.verify IS 'run SQL twice, report what the second run changed, and roll both back';
