-- What the example DAGs need.  Run it once, as a superuser.
CREATE EXTENSION idem;

CREATE ROLE etl LOGIN;
GRANT USAGE ON SCHEMA idem TO etl;
GRANT CREATE ON SCHEMA public TO etl;
GRANT pg_write_server_files TO etl;  -- only for export_file

-- Airflow does not cancel the query of a task that it kills.  With this, the
-- server notices within a second that the task is gone, and rolls back.
ALTER ROLE etl SET client_connection_check_interval = '1s';

SET ROLE etl;

CREATE TABLE orders (day date, shop text, total int);
CREATE TABLE sales (day date, shop text, total bigint CHECK (total >= 0), PRIMARY KEY (day, shop))
    PARTITION BY RANGE (day);
CREATE TABLE revenue (day date PRIMARY KEY, total bigint);

SELECT idem.define_pipeline('daily_sales', grain => 'day');
SELECT idem.define_pipeline('daily_revenue', grain => 'day');
SELECT idem.create_key_table('notifications', ttl => NULL);
