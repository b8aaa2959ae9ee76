-- idem.backfill and idem.calendar.
\pset format unaligned
\pset tuples_only on
\set VERBOSITY terse
SET client_min_messages = warning;
CREATE TABLE t (day date, n int UNIQUE DEFERRABLE INITIALLY DEFERRED);
SELECT idem.define_pipeline('p', 'day');
\set step 'INSERT INTO t SELECT $1, extract(doy FROM $1)'

-- A failure, even of a deferred constraint, costs only its period.
INSERT INTO t VALUES (NULL, 31), (NULL, 33);
CALL idem.backfill('p', '2020-01-29', '2020-02-03', :'step', on_error => 'stop');
SELECT ok, error FROM idem.status;
CALL idem.backfill('p', '2020-01-29', '2020-02-03', :'step');
\echo :LAST_ERROR_SQLSTATE
SELECT idem.mark('p', '2020-02-05', 'empty'), idem.mark('p', '2020-02-06', 'incomplete'), idem.enqueue('p', '{20200207}'),
       idem.begin_run('p', '2020-02-08') > 0;
SELECT idem.calendar('p');

-- It resumes.  A forced rerun that fails leaves the ok.
DELETE FROM t WHERE day IS NULL;
CALL idem.backfill('p', '2020-01-29', '2020-02-03', :'step');
CALL idem.backfill('p', '2020-01-29', '2020-01-29', 'SELECT 1 / 0', force => true);
SELECT count(*), count(DISTINCT day) FROM t;
SELECT partition_key, status, attempts, result FROM idem.ledger WHERE partition_key <= '2020-02-03' ORDER BY 1;

-- A lease is a failure, unless forced.
\set VERBOSITY sqlstate
CALL idem.backfill('p', '2020-02-07', '2020-02-09', :'step');
\set VERBOSITY terse
CALL idem.backfill('p', '2020-02-08', '2020-02-08', $$SELECT $1::date AS day, ($3->>'n')::int AS n$$, 't', 'day',
                   force => true, params => '{"n": -1}');
SELECT n FROM t WHERE day > '2020-02-06' ORDER BY day;

-- Refusals come before any work.
BEGIN;
CALL idem.backfill('p', '2021-01-01', '2021-01-02', :'step');
ROLLBACK;
CALL idem.backfill('p', '2021-01-02', '2021-01-01', :'step');
CALL idem.backfill('p', '1000-01-01', '9000-01-01', :'step');
CALL idem.backfill('p', '2021-01-01', '2021-01-02', :'step', on_error => 'ignore');
CALL idem.backfill('p', '2021-01-01', NULL, :'step');
CALL idem.backfill('p', '2021-01-01', '2021-01-02', ';');
CALL idem.backfill('nowhere', '2021-01-01', '2021-01-02', :'step');
SELECT count(*) FROM idem.attempts WHERE partition_key >= '2021';

-- Other grains.  Berlin had 02:00 twice on that day.
SELECT idem.define_pipeline(grain, grain, starts, 'Europe/Berlin')
FROM (VALUES ('hour', '2020-10-25T00'), ('week', '2020-W50'), ('month', '2020-11')) v (grain, starts);
CALL idem.backfill('hour', '2020-10-25T01', '2020-10-25T03', 'SELECT 1');
SELECT idem.calendar('hour', '2020-10-24T22', '2020-10-26T01');
SELECT idem.calendar('week', NULL, '2021-W02');
SELECT idem.calendar('month', '2020-10', '2021-02');

SELECT count(idem.drop_pipeline(pipeline)) FROM idem.status;
DROP TABLE t;
