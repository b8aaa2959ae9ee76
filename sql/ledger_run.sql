-- idem.run: skipping, results, failures on record, and pruning.
\i sql/include/ledger.sql
CREATE TABLE t (day date, n int);

-- It runs once for each version, unless forced.
SELECT idem.run('p', 'a', 'INSERT INTO t VALUES (NULL, 1), (NULL, 2)');
SELECT idem.run('p', 'a', 'SELECT 1 / 0'), txid_current_if_assigned() IS NULL AS wrote_nothing;
SELECT idem.run('p', 'a', 'DELETE FROM t', version => 'v2');
SELECT idem.run('p', 'a', $$SELECT $3 || jsonb_build_object('key', idem.current_partition())$$,
                version => 'v2', force => true, params => '{"name": "O''Hare"}');

-- A failed rerun leaves the ok, and shows among the attempts.
SELECT idem.run('p', 'a', 'SELECT 1 / 0', force => true);
SELECT status, attempts, version, result, error FROM idem.ledger;
SELECT idem.is_done('p', 'a'), (SELECT count(*) FROM idem.worklist('p'));

-- The result gives the status.  Only ok is skipped.
SELECT idem.run('p', 'b', $$SELECT '{"status": " Empty"}'::jsonb$$) ->> 'status', idem.is_done('p', 'b');
SELECT idem.run('p', 'b', $$SELECT '{"status": "incomplete"}'::jsonb$$) ->> 'status', idem.is_done('p', 'b');
SELECT idem.run('p', 'b', $$INSERT INTO t VALUES (NULL, 3); SELECT '{"status": "error"}'::jsonb$$);

-- Work that is rolled back, to a savepoint or altogether, is an error.
BEGIN;
SAVEPOINT s;
SELECT idem.run('p', 'c', 'INSERT INTO t VALUES (NULL, 4)') ->> 'status';
ROLLBACK TO s;
SELECT status, error FROM idem.ledger WHERE partition_key = 'c';
SELECT idem.run('p', 'c', 'INSERT INTO t VALUES (NULL, 5)') ->> 'attempt';
ROLLBACK;
SELECT count(*) FROM t;
SELECT partition_key, attempt, status, sqlstate, error FROM idem.attempts ORDER BY 1, 2;

-- Neither pruning nor settling changes what the ledger says.
CREATE TEMP TABLE before AS TABLE idem.ledger;
SELECT idem._prune_history('1 day', 100), txid_current_if_assigned() IS NULL AS wrote_nothing;
SELECT idem._prune_history('0', 2), idem._prune_history('0', 100);
SELECT partition_key, attempt FROM idem.attempts ORDER BY 1, 2;
SELECT count(*) FROM (TABLE before EXCEPT TABLE idem.ledger) changed;
SELECT idem.define_pipeline('p', max_attempts => 1);
SELECT count(*) FROM idem.next_runs('p');
SELECT count(*) FROM idem._side_attempts;
SELECT count(*) FROM (TABLE before EXCEPT TABLE idem.ledger) changed;

-- A run cannot pull its own key away.
SELECT pg_temp.try($$SELECT idem.run('p', 'd', 'SELECT idem.run(''p'', ''d'', ''SELECT 1'', force => true)')$$);
SELECT pg_temp.try($$SELECT idem.run('p', 'd', 'SELECT idem.invalidate(''p'', ''d'')')$$);
SELECT pg_temp.try('SELECT idem.current_partition()');

-- With a grain and a target.
SELECT idem.define_pipeline('days', 'DAY', time_zone => 'Europe/Berlin');
SELECT idem.run('days', '20201025', 'SELECT $1::date AS day, extract(epoch FROM $2::timestamptz - $1) / 3600 AS n', 't', 'day')
       -> 'result' ->> 'inserted';
SELECT idem.run('days', '2020-10-24 22:00+00', 'SELECT 1 / 0') ->> 'ran';
SELECT to_char(day, 'YYYY-MM-DD'), n FROM t;

-- A refresh is due after refresh_after.  One that fails backs off.
SELECT idem.define_pipeline('fresh', refresh_after => '0', backoff => '1000 years', backoff_cap => '1000 years');
SELECT idem.run('fresh', 'k', 'SELECT 1') ->> 'ran' FROM generate_series(1, 2);
SELECT partition_key, status, reason FROM idem.worklist('fresh');
SELECT idem.run('fresh', 'k', 'SELECT 1 / 0');
SELECT count(*), idem.is_done('fresh', 'k') FROM idem.worklist('fresh');

-- A first run that fails for want of a grain does not stand in the way of one.
SELECT idem.run('late', '20200101', 'SELECT 1 / 0');
SELECT pipeline, error FROM idem.status WHERE pipeline = 'late';
SELECT idem.define_pipeline('late', 'day');
SELECT pipeline, error FROM idem.status WHERE pipeline = 'late';

-- A definition that rolls back leaves no failure of a key that the pipeline cannot have.
BEGIN;
SELECT idem.define_pipeline('late', 'month');
SELECT idem.run('late', '2020-01', 'SELECT 1 / 0');
ROLLBACK;
BEGIN;
SELECT idem.define_pipeline('late', 'day', max_attempts => 9);
SELECT idem.run('late', '2020-01-02', 'SELECT 1 / 0');
ROLLBACK;
SELECT partition_key, status FROM idem.ledger WHERE pipeline = 'late';
SELECT idem.calendar('late') LIMIT 1;

-- A start that the recorder commits only after the run has does not block the key.
SELECT idem.run('slow', 'k', 'SELECT 1') ->> 'attempt';
INSERT INTO idem._side_attempts
SELECT token, pipeline, partition_key, attempt, 'running', version, started_at, NULL, NULL, NULL, run_by,
       application_name, (SELECT owner FROM idem._pipelines WHERE name = 'slow'), 1, started_at, '3', 0
FROM idem._history WHERE pipeline = 'slow';
SELECT idem.run('slow', 'k', 'SELECT 1', force => true) ->> 'attempt';
SELECT attempt, status FROM idem.attempts WHERE pipeline = 'slow' ORDER BY 1;

-- An added index is kept up if it is plain, and is otherwise an error.
BEGIN;
CREATE INDEX plain ON idem._history (run_by);
SELECT idem.mark('slow', 'k', 'ok');
CREATE INDEX computed ON idem._history ((result ->> 'rows'));
SELECT pg_temp.try($$SELECT idem.mark('slow', 'k', 'ok')$$);
DROP INDEX idem.computed;
CREATE INDEX partial ON idem._entries (token) WHERE status = 'error';
SELECT pg_temp.try($$SELECT idem.mark('slow', 'k', 'ok')$$);
ROLLBACK;

SELECT count(idem.drop_pipeline(pipeline)) FROM idem.status;
SELECT (SELECT count(*) FROM idem._entries), (SELECT count(*) FROM idem._history), (SELECT count(*) FROM idem._side_attempts);
DROP TABLE t;
