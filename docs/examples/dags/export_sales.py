"""Writes one file for each day, on the database server. A rerun replaces the day's file whole."""

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.providers.common.sql.sensors.sql import SqlSensor
from airflow.sdk import DAG
from airflow.timetables.interval import CronDataIntervalTimetable
from pendulum import datetime

with DAG(
    "export_sales",
    schedule=CronDataIntervalTimetable("0 0 * * *", timezone="UTC"),
    start_date=datetime(2026, 5, 1),
):
    sales_are_loaded = SqlSensor(
        task_id="wait_for_sales",
        conn_id="warehouse",
        sql="SELECT idem.is_done('daily_sales', '{{ ds }}')",
    )
    export = SQLExecuteQueryOperator(
        task_id="export",
        conn_id="warehouse",
        sql="""
            SELECT idem.export_file(%(path)s,
                $$ SELECT * FROM sales WHERE day = ($3->>'day')::date ORDER BY shop $$,
                params => jsonb_build_object('day', %(day)s::text))
        """,
        parameters={"path": "{{ var.value.export_folder }}/sales-{{ ds }}.csv", "day": "{{ ds }}"},
    )
    sales_are_loaded >> export
