"""Tells a webhook that a day is loaded, once for each day however often the task runs."""

from urllib.request import Request, urlopen

from airflow.providers.common.sql.sensors.sql import SqlSensor
from airflow.providers.postgres.hooks.postgres import PostgresHook
from airflow.sdk import DAG, Variable, task
from airflow.timetables.interval import CronDataIntervalTimetable
from pendulum import datetime


# Claiming, sending and completing are one task, so that no retry or clear can send without a claim.
@task
def notify(day: str) -> None:
    database = PostgresHook("warehouse")  # each call commits
    key = f"sales-loaded/{day}"

    outcome, token = database.get_first("SELECT outcome, token FROM idem.claim('notifications', %s)", [key])
    if outcome == "replay":
        return
    if outcome not in ("new", "retry"):
        raise RuntimeError(f"cannot claim {key}: {outcome}")

    try:
        # If this task dies after sending, its retry sends again: the header lets the receiver tell.
        message = Request(Variable.get("webhook"), f"Sales of {day} are loaded.".encode(), {"Idempotency-Key": key})
        with urlopen(message, timeout=30):
            pass
    except Exception:
        database.run("SELECT idem.release('notifications', %s, %s)", parameters=[key, token])
        raise
    database.run("SELECT idem.complete('notifications', %s, %s)", parameters=[key, token])


with DAG(
    "notify_sales",
    schedule=CronDataIntervalTimetable("0 0 * * *", timezone="UTC"),
    start_date=datetime(2026, 5, 1),
):
    sales_are_loaded = SqlSensor(
        task_id="wait_for_sales",
        conn_id="warehouse",
        sql="SELECT idem.is_done('daily_sales', '{{ ds }}')",
    )
    sales_are_loaded >> notify("{{ ds }}")
