"""Loads one day of sales. A day that is done already is skipped, unless `force` is set."""

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.sdk import DAG
from airflow.timetables.interval import CronDataIntervalTimetable
from pendulum import datetime

with DAG(
    "daily_sales",
    # With a plain cron string, `ds` would be the day that has only just begun.
    schedule=CronDataIntervalTimetable("0 0 * * *", timezone="UTC"),
    start_date=datetime(2026, 5, 1),
    params={"force": False, "skip_shop": "Test Shop"},
):
    SQLExecuteQueryOperator(
        task_id="load",
        conn_id="warehouse",
        sql="""
            SELECT idem.run('daily_sales', %(day)s, target => 'sales', force => %(force)s,
                params => jsonb_build_object('skip_shop', %(skip_shop)s::text),
                sql => $$
                    SELECT day, shop, sum(total) AS total
                    FROM orders
                    WHERE day >= $1 AND day < $2 AND shop <> $3->>'skip_shop'
                    GROUP BY day, shop $$)
        """,
        parameters={"day": "{{ ds }}", "force": "{{ params.force }}", "skip_shop": "{{ params.skip_shop }}"},
    )
