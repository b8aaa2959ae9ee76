"""The database that the tests in this folder share, set up as for the example DAGs."""

import functools
import os
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import psycopg2

DAGS = Path(__file__).resolve().parents[2] / "docs/examples/dags"
SCRATCH = Path(os.environ["IDEM_TMP"])
LOGS = Path(os.environ["IDEM_LOG"]).parent


@functools.cache
def set_up() -> None:
    subprocess.run(["psql", "-Xq", "-vON_ERROR_STOP=1", "-o", os.devnull, "-f", DAGS / "setup.sql"], check=True)


def connect(user: str = "etl") -> Any:
    connection = psycopg2.connect(user=user)
    connection.autocommit = True
    return connection


def sql(query: str, params: Sequence[object] | None = None, user: str = "etl") -> list[tuple[Any, ...]]:
    with closing(connect(user)) as connection, connection.cursor() as cursor:
        cursor.execute(query, params)
        return list(cursor) if cursor.description else []


def wait_until(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 180
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out waiting for {what}")
        time.sleep(0.1)
