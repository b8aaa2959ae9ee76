-- lint and verify on calls of idem's loads and keys.
\pset format unaligned
\pset tuples_only on
SET client_min_messages = warning;
CREATE SCHEMA called;
SET search_path = called;
CREATE TABLE raw AS SELECT 1 AS id, date '2026-05-12' AS day;
CREATE VIEW "Recent" AS SELECT * FROM raw WHERE day > current_date - 1;
CREATE TABLE t (id int, day date, loaded_at timestamptz DEFAULT clock_timestamp());
CREATE TABLE counter AS SELECT 0 AS n;
SELECT idem.create_key_table('seen');

-- lint reads the SQL that they are given.
CREATE FUNCTION rules(sql text) RETURNS text LANGUAGE sql
    AS $$ SELECT coalesce(string_agg(DISTINCT rule, ' ' ORDER BY rule), '-') FROM idem.lint(sql) $$;
SELECT rules($$SELECT idem.replace_partition('t', '2026-05-12', 'SELECT * FROM raw WHERE day >= $1 AND day < $2', 'day')$$);
SELECT rules($$SELECT idem.replace_partition('t', '2026-05-12', ' called."Recent"; -- a name', 'day')$$);
SELECT rules($$SELECT idem.replace_partition(source => 'TABLE raw LIMIT 1', target => 't', partition_key => '2026')$$);
SELECT rules($$SELECT idem.replace_where('t', 'day >= ''today'' -- so far', 'raw')$$);
SELECT rules($$SELECT idem.export_file('/nowhere', 'SELECT random()')$$);
SELECT rules($$SELECT idem.execute_once('seen', 'k', 'INSERT INTO t SELECT 1, now()')$$);
SELECT rules($$UPDATE counter SET n = n + 1 WHERE idem.once('seen', 'k')$$);
SELECT rules($$SELECT idem.create_key_table('later'); SELECT idem.once('later', 'k')$$);
SELECT * FROM idem.lint($$SELECT idem.upsert('t', format('TABLE %I', 'raw'))$$);
\set VERBOSITY sqlstate
SELECT rules($$SELECT idem.upsert('t', 'absent')$$);
\set VERBOSITY default

-- A load leaves loaded_at alone, where DELETE and INSERT renew it.
SELECT idem.verify($$SELECT idem.replace_partition('t', '2026-05-12', 'raw', 'day')$$);
SELECT idem.verify($$DELETE FROM t; INSERT INTO t TABLE raw$$);
SELECT idem.verify($$UPDATE counter SET n = n + 1 WHERE idem.once('seen', 'k')$$);

SELECT (SELECT count(*) FROM t), (SELECT count(*) FROM seen), n FROM counter;

DROP SCHEMA called CASCADE;
