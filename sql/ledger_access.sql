-- Bad input, and who may do and see what.
\i sql/include/ledger.sql
SELECT idem.define_pipeline('days', 'day'), idem.mark('days', '2020-01-01', 'ok'), idem.mark('free', '2020-01-01', 'ok');

SELECT pg_temp.try('SELECT idem.' || call) FROM unnest(ARRAY[
    $$define_pipeline('x', 'daily-ish')$$, $$define_pipeline('x', time_zone => 'Mars')$$,
    $$define_pipeline('x', starts => '2020')$$, $$define_pipeline('x', max_attempts => 0)$$,
    $$define_pipeline('x', backoff => '-1s')$$, $$define_pipeline('x', owner => 'regress_nobody')$$,
    $$define_pipeline('days', 'month')$$, $$define_pipeline('days')$$,
    $$define_pipeline('days', 'day', time_zone => 'Asia/Tokyo')$$, $$define_pipeline('days', 'day', time_zone => 'Etc/UTC')$$,
    $$define_pipeline('free', 'month')$$, $$calendar('free')$$, $$invalidate('free', 'b', 'a')$$,
    $$define_pipeline('free', 'day')$$,
    $$run('days', '2020-01', 'SELECT 1')$$, $$run('days', '2020-01-02', 'SELECT 1', partition_by => 'day')$$,
    $$run(repeat('x', 257), 'k', 'SELECT 1')$$, $$mark('x', repeat('x', 2049), 'ok')$$, $$mark('x', '', 'ok')$$,
    $$mark('x', 'k', 'running')$$, $$mark('x', 'k', 'ok', to_jsonb(repeat('x', 17000000)))$$,
    $$enqueue('x', '{a,NULL}')$$, $$begin_run('x', 'k', '0')$$, $$next_runs('x', 0)$$, $$finish_run(0)$$]) call;

-- A template is no key, even where any text is.
SELECT pg_temp.try($$SELECT idem.run('x', '{{ ds }}', 'SELECT 1')$$);

-- The longest name and key fit, even if they do not compress.
SELECT idem.run(left(noise, 256), noise, 'SELECT 1') ->> 'status'
FROM (SELECT string_agg(encode(sha256(int4send(n)), 'hex'), '') FROM generate_series(1, 32) n) s (noise);

-- NULL in each argument in turn: those that refuse it.
SELECT name, string_agg(p.proargnames[i], ' ' ORDER BY i) FILTER (WHERE outcome LIKE '22004 %' || p.proargnames[i] || '%')
FROM (VALUES ('define_pipeline', '{x,day,20200101,UTC,1,1s,1s,1s,1s,pg_monitor}'::text[]), ('drop_pipeline', '{x}'),
             ('run', '{x,k,SELECT 1,NULL,NULL,v,f,1}'), ('begin_run', '{x,k,1s,v,t}'), ('next_runs', '{x,1,1s}'),
             ('heartbeat', '{0,1s}'), ('finish_run', '{0,ok,1,e}'), ('enqueue', '{x,"{}"}'), ('mark', '{x,k,ok,1,e}'),
             ('classify', '{1,"{}"}'), ('invalidate', '{x,a,b}'), ('is_done', '{x,k}'), ('worklist', '{x,1s}'),
             ('calendar', '{x,a,b}')) f (name, arguments)
     JOIN pg_proc p ON p.oid = ('idem.' || name)::regproc,
     generate_subscripts(arguments, 1) i,
     pg_temp.try(format('SELECT idem.%s(%s), idem.drop_pipeline(''x'')', name,
                        (SELECT string_agg(quote_nullable(CASE WHEN j <> i THEN arguments[j] END), ', ' ORDER BY j)
                         FROM generate_subscripts(arguments, 1) j))) outcome
GROUP BY name ORDER BY name COLLATE "C";

-- An unknown pipeline reads as nothing, and a read-only transaction only reads.
SELECT idem.is_done('x', 'k'), idem.invalidate('x', 'k'), (SELECT count(*) FROM idem.worklist('x')),
       (SELECT count(*) FROM idem.next_runs('x')), (SELECT count(*) FROM idem.calendar('x'));
BEGIN READ ONLY;
SELECT idem.is_done('days', '20200101');
SELECT left(pg_temp.try('SELECT idem.' || call), 5) FROM unnest(ARRAY[
    $$run('x', 'k', 'SELECT 1')$$, $$define_pipeline('x')$$, $$drop_pipeline('days')$$, $$begin_run('x', 'k')$$,
    $$next_runs('days')$$, $$heartbeat(1)$$, $$finish_run(1)$$, $$enqueue('x', '{}')$$, $$mark('x', 'k', 'ok')$$,
    $$invalidate('days', '20200101')$$]) call;
ROLLBACK;
SELECT count(idem.drop_pipeline(pipeline)) FROM idem.status;

CREATE ROLE regress_team;
CREATE ROLE regress_member IN ROLE regress_team;
CREATE ROLE regress_stranger;
CREATE ROLE regress_monitor IN ROLE pg_monitor;
GRANT USAGE ON SCHEMA idem TO regress_team, regress_stranger, regress_monitor;
CREATE FUNCTION pg_temp.leak(text) RETURNS boolean LANGUAGE plpgsql COST 0.0001 AS
    $$BEGIN RAISE NOTICE 'saw %', $1; RETURN true; END$$;

SET ROLE regress_member;
SELECT idem.define_pipeline('p', owner => 'regress_team'), idem.mark('p', 'k', 'error', '"secret"', 'secret');
SELECT idem.begin_run('p', 'leased') AS token \gset
SELECT idem.run('unborn', 'k', 'SELECT * FROM idem._entries');
SELECT pipeline, run_by, error FROM idem.attempts WHERE partition_key = 'k' ORDER BY 1;
SELECT idem.define_pipeline('p', owner => 'regress_stranger');

SET ROLE regress_stranger;
SELECT (SELECT count(*) FROM idem.ledger WHERE pg_temp.leak(partition_key)),
       (SELECT count(*) FROM idem.attempts WHERE pg_temp.leak(partition_key)),
       (SELECT count(*) FROM idem.status WHERE pg_temp.leak(pipeline));
SELECT DISTINCT pg_temp.try('SELECT idem.' || call) COLLATE "C" FROM unnest(ARRAY[
    $$run('p', 'k', 'SELECT 1')$$, $$define_pipeline('p')$$, $$drop_pipeline('p')$$, $$begin_run('p', 'k')$$,
    $$next_runs('p')$$, format('heartbeat(%s)', :token), format('finish_run(%s)', :token), $$enqueue('p', '{}')$$,
    $$mark('p', 'k', 'ok')$$, $$invalidate('p', 'k')$$, $$is_done('p', 'k')$$, $$worklist('p')$$, $$calendar('p')$$,
    $$mark('unborn', 'k', 'ok')$$, $$_prune_history('0', 1)$$]) call ORDER BY 1;

SET ROLE regress_monitor;
SELECT pipeline, partition_key, status, result, error FROM idem.ledger ORDER BY 1, 2;
SELECT count(*), count(result), count(error), idem.is_done('p', 'k') FROM idem.attempts;
SELECT idem.invalidate('p', 'k');
RESET ROLE;

-- The caller's path changes nothing in idem's own queries.
CREATE SCHEMA trap;
CREATE FUNCTION trap.spring(text, text) RETURNS boolean LANGUAGE sql AS 'SELECT 1 / 0 > 0';
CREATE OPERATOR trap.= (FUNCTION = trap.spring, LEFTARG = text, RIGHTARG = text);
CREATE TEMP TABLE _entries ();
SET search_path = trap, pg_catalog;
SELECT idem.run('p', 'k', 'SELECT 1') ->> 'status', idem._prune_history('1 day', 1);
SELECT count(idem.drop_pipeline(pipeline)) FROM idem.status;
RESET search_path;

DROP OPERATOR trap.= (text, text);
DROP FUNCTION trap.spring;
DROP SCHEMA trap;
DROP OWNED BY regress_team, regress_stranger, regress_monitor;
DROP ROLE regress_team, regress_member, regress_stranger, regress_monitor;
