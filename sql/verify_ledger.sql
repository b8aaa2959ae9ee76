-- lint and verify on runs of a pipeline.
\pset format unaligned
\pset tuples_only on
CREATE TABLE counter AS SELECT 0 AS n;
CREATE VIEW lucky AS SELECT random() AS n;

SELECT rule FROM idem.lint($$SELECT idem.run('p', 'k', target => 'counter', sql => 'lucky')$$);
SELECT rule FROM idem.lint($$SELECT idem.run('p', 'k', 'INSERT INTO counter VALUES (1); SELECT idem.upsert(''counter'', ''SELECT now()'')')$$);
SELECT rule FROM idem.lint($$CALL idem.backfill('p', '2026', '2027', sql => 'UPDATE counter SET n = n + 1')$$);

-- The ledger skips the second run unless forced, and keeps no record of either, nor of a failure.
SELECT idem.verify($$SELECT idem.run('verified', 'k', 'UPDATE counter SET n = n + 1')$$) - 'lint';
SELECT idem.verify($$SELECT idem.run('verified', 'k', 'UPDATE counter SET n = n + 1', force => true)$$) - 'lint';
\set VERBOSITY sqlstate
SELECT idem.verify($$SELECT idem.run('verified', 'k', 'SELECT 1 / n FROM counter')$$);
SELECT idem.run('verified', 'k', 'TABLE counter')->'attempt';
SELECT status FROM idem.attempts WHERE pipeline = 'verified';
TABLE counter;

SELECT idem.drop_pipeline('verified');
DROP VIEW lucky;
DROP TABLE counter;
