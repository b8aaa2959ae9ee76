-- Leases, marks and the worklist.
\i sql/include/ledger.sql

SELECT payload, idem.classify(payload, '{a}')
FROM unnest('{NULL,"null","\" \"","{}",[],0,[1],"{\"a\": 0}","{\"a\": null}","{\"a\": \"\\t\"}","{\"b\": 1}"}'::jsonb[]) payload;

-- Keys come in the order in which they were queued.
SELECT idem.define_pipeline('q', max_attempts => 2, backoff => '0');
SELECT idem.enqueue('q', '{e,d,c,b,a,e}'), idem.enqueue('q', '{a,f}'), idem.enqueue('q', '{}');
SELECT string_agg(partition_key, '') FROM idem.worklist('q');
CREATE TEMP TABLE leases AS SELECT * FROM idem.next_runs('q', 5);
SELECT string_agg(partition_key, '' ORDER BY token) FROM leases;
SELECT count(idem.finish_run(token, status, '{"n": 1}'))
FROM leases JOIN (VALUES ('a', 'ok'), ('b', 'empty'), ('c', 'incomplete'), ('d', 'ERROR')) v (partition_key, status)
     USING (partition_key);
SELECT pending, running, ok, empty, incomplete, error, exhausted FROM idem.status;
SELECT partition_key, status, reason, attempts FROM idem.worklist('q', '0') ORDER BY 1;

-- The first finish stands.
SELECT idem.finish_run(token, 'error') FROM leases WHERE partition_key = 'a';
SELECT idem.is_done('q', 'a'), idem.begin_run('q', 'a') IS NULL;
SELECT pg_temp.try(format('SELECT idem.heartbeat(%s)', token)) FROM leases WHERE partition_key = 'a';

-- A live lease keeps others out, and outlasts a forced run that fails.
SELECT pg_temp.try(s) FROM unnest(ARRAY[$$SELECT idem.begin_run('q', 'e')$$, $$SELECT idem.mark('q', 'e', 'ok')$$,
    $$SELECT idem.run('q', 'e', 'SELECT 1')$$, $$SELECT idem.run('q', 'e', 'SELECT 1 / 0', force => true)$$]) s;
SELECT status, attempts FROM idem.ledger WHERE partition_key = 'e';

-- One that runs out is an error, but its holder may go on until the key is taken.
SELECT token FROM leases WHERE partition_key = 'e' \gset
SELECT idem.heartbeat(:token, '1 microsecond'), pg_sleep(0.001);
SELECT status, error FROM idem.ledger WHERE partition_key = 'e';
SELECT status, reason FROM idem.worklist('q') WHERE partition_key = 'e';
SELECT idem.heartbeat(:token);
SELECT status FROM idem.ledger WHERE partition_key = 'e';
SELECT idem.invalidate('q', 'e'), pg_temp.try(format('SELECT idem.finish_run(%s)', :token));
SELECT attempt, status, sqlstate, error FROM idem.attempts WHERE partition_key = 'e' ORDER BY 1;

-- The budget follows the definition.
SELECT idem.mark('q', 'd', 'error', error => 'timed out');
SELECT exhausted, (SELECT string_agg(partition_key, '') FROM idem.worklist('q')) FROM idem.status;
SELECT idem.define_pipeline('q', max_attempts => 3, backoff => '0');
SELECT exhausted, (SELECT string_agg(partition_key, '') FROM idem.worklist('q')) FROM idem.status;
SELECT idem.invalidate('q', 'b', 'z'), idem.invalidate('q', 'b', 'z'), idem.is_done('q', 'a');

-- Periods with no record are pending, oldest first, however many have been taken.
SELECT idem.define_pipeline('years', 'year', '1990');
SELECT idem.mark('years', '1991', 'ok');
SELECT count(idem.finish_run(token)), min(partition_key), max(partition_key) FROM idem.next_runs('years', 20);
SELECT partition_key FROM idem.next_runs('years');
SELECT extract(year FROM recorded_until AT TIME ZONE 'UTC') FROM idem._pipelines WHERE name = 'years';
SELECT idem.invalidate('years', '1980', '1992');
SELECT partition_key FROM idem.worklist('years') LIMIT 4;
SELECT ARRAY(SELECT partition_key FROM idem.worklist('years')) =
       ARRAY(SELECT partition_key FROM idem.ledger WHERE pipeline = 'years' AND status = 'pending' ORDER BY 1);
SELECT idem.calendar('years', '1988', '2013');

-- One transaction may hold more keys than the lock table has room for.
SELECT idem.enqueue('many', ARRAY(SELECT generate_series(-15000, -1)::text));

-- Memory stays level.
CREATE FUNCTION pg_temp.churn(calls int) RETURNS numeric LANGUAGE plpgsql AS $$
BEGIN
    FOR i IN 1 .. calls LOOP
        PERFORM idem.is_done('q', 'a'), idem.run('q', 'a', 'SELECT 1'), idem.enqueue('many', ARRAY[(calls + i)::text]);
    END LOOP;
    RETURN (SELECT sum(total_bytes) FROM pg_backend_memory_contexts);
END $$;
SELECT -pg_temp.churn(10) + pg_temp.churn(3000) < 200000 AS level;

SELECT count(idem.drop_pipeline(pipeline)) FROM idem.status;
