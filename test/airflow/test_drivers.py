"""The main calls through psycopg 2 and psycopg 3, directly and through PgBouncer in transaction mode.

Connections keep the drivers' default: autocommit is off. psycopg 3 binds values on the server.
"""

import json
import os
import subprocess
import unittest
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import database
import psycopg
import psycopg2
from database import LOGS, SCRATCH, sql, wait_until

POOL = SCRATCH / "pgbouncer"
DAY = "2026-05-12"
SOURCE = "SELECT day, shop, total FROM orders WHERE day >= $1 AND day < $2 AND shop <> $3->>'skip'"
ODD = "O'Brien's \"Café\"; $$ 100% \\ --"


def setUpModule():
    database.set_up()
    POOL.mkdir()
    POOL.chmod(0o777)
    (POOL / "users").write_text('"etl" ""\n')
    (POOL / "pgbouncer.ini").write_text(f"""
[databases]
* = host={os.environ["PGHOST"]}
[pgbouncer]
unix_socket_dir = {POOL}
listen_port = 5432
auth_type = trust
auth_file = {POOL / "users"}
pool_mode = transaction
default_pool_size = 2
server_round_robin = 1
""")
    user = ["--user=nobody"] if os.geteuid() == 0 else []
    with (LOGS / "pgbouncer.log").open("w") as log:
        pgbouncer = subprocess.Popen(["pgbouncer", *user, POOL / "pgbouncer.ini"], stdout=log, stderr=log)
    unittest.addModuleCleanup(pgbouncer.wait)
    unittest.addModuleCleanup(pgbouncer.kill)
    wait_until("PgBouncer", lambda: (POOL / ".s.PGSQL.5432").exists() or pgbouncer.poll() is not None)


class Calls:
    """Each subclass has a database of its own."""

    driver = None
    options = ()

    @classmethod
    def setUpClass(cls):
        cls.database = cls.__name__.lower()
        sql(f"CREATE DATABASE {cls.database} OWNER etl", user="postgres")
        setup = "CREATE EXTENSION idem; GRANT USAGE ON SCHEMA idem TO etl"
        subprocess.run(["psql", "-Xq", "-d", cls.database, "-c", setup], check=True)

    def setUp(self):
        self.connection, self.other = self.connect(), self.connect()
        # Two transactions at once fill the pool, so that later ones move between its backends.
        self.one("SELECT 1")
        self.one("SELECT 1", on=self.other)
        self.other.commit()
        self.one("""DROP TABLE IF EXISTS orders, sales;
                    CREATE TABLE orders (day date, shop text, total int);
                    CREATE TABLE sales (LIKE orders, PRIMARY KEY (day, shop), CHECK (total >= 0))""")
        self.one("INSERT INTO orders VALUES (%s, 'Lyon', 10), (%s, 'Oslo', 20), (%s, %s, 40)", DAY, DAY, DAY, ODD)
        self.connection.commit()

    def connect(self):
        connection = self.driver.connect(dbname=self.database, user="etl", **dict(self.options))
        self.addCleanup(connection.close)
        return connection

    def one(self, query, *params, on=None):
        with (on or self.connection).cursor() as cursor:
            cursor.execute(query, params or None)
            row = cursor.fetchone() if cursor.description else None
        return row[0] if row and len(row) == 1 else row

    def committed(self, query, *params):
        """Asks another client."""
        value = self.one(query, *params, on=self.other)
        self.other.commit()
        return value

    def fails(self, sqlstate, function, *arguments):
        with self.assertRaises(self.driver.Error) as raised:
            function(*arguments)
        self.connection.rollback()
        self.assertEqual(raised.exception.diag.sqlstate, sqlstate, str(raised.exception))

    def load(self, pipeline, on=None):
        query = "SELECT idem.run(%s, %s, %s, target => %s, partition_by => %s, force => %s, params => %s)"
        return self.one(query, pipeline, DAY, SOURCE, "sales", "day", False, json.dumps({"skip": ODD}), on=on)

    def test_run_commits_with_the_caller(self):
        self.assertEqual(self.load("daily")["result"]["inserted"], 2)
        self.assertIs(self.committed("SELECT idem.is_done(%s, %s)", "daily", DAY), False)
        self.connection.rollback()
        self.assertEqual(self.committed("SELECT count(*) FROM sales"), 0)

        for ran in True, False:
            self.assertIs(self.load("daily")["ran"], ran)
            self.connection.commit()
        self.assertIs(self.committed("SELECT idem.is_done(%s, %s)", "daily", DAY), True)
        self.assertEqual(self.committed("SELECT sum(total) FROM sales"), 30)

    def test_a_failure_outlives_the_rollback(self):
        self.one("SELECT idem.define_pipeline(%s, grain => %s)", "failing", "day")
        self.one("UPDATE orders SET total = -total")
        self.connection.commit()
        self.fails("23514", self.load, "failing")
        self.assertEqual(
            self.committed("SELECT status, sqlstate FROM idem.attempts WHERE pipeline = %s", "failing"),
            ("error", "23514"),
        )

    def test_of_many_clients_one_runs(self):
        def client(connection):
            ran = self.load("raced", on=connection)["ran"]
            connection.commit()
            return ran

        with ThreadPoolExecutor(6) as pool:
            self.assertEqual(sorted(pool.map(client, [self.connect() for _ in range(6)])), [False] * 5 + [True])

    def test_loads(self):
        replace = "SELECT idem.replace_partition(%s, %s, %s, partition_by => %s)"
        self.assertEqual(self.one(replace, "sales", DAY, "orders", "day")["inserted"], 3)
        self.connection.commit()
        self.assertEqual(self.one(replace, "sales", DAY, "orders", "day")["unchanged"], 3)
        self.fails("ID001", self.one, replace, "sales", "2026-05-13", "orders", "day")

        rows = json.dumps([{"day": DAY, "shop": ODD, "total": 41}])
        source = "SELECT * FROM jsonb_populate_recordset(NULL::sales, $3)"
        upsert = "SELECT idem.upsert(%s, %s, key => %s, params => %s)"
        self.assertEqual(self.one(upsert, "sales", source, ["day", "shop"], rows)["updated"], 1)
        self.connection.commit()
        self.assertEqual(self.committed("SELECT total FROM sales WHERE shop = %s", ODD), 41)

        self.assertEqual(self.one("SELECT idem.swap_table(%s, %s)", "sales", "orders")["inserted"], 3)
        self.connection.commit()
        self.assertEqual(self.committed("SELECT sum(total) FROM sales"), 70)

    def test_backfill_needs_autocommit(self):
        call = "CALL idem.backfill(%s, %s, %s, %s, target => %s, partition_by => %s, params => %s)"
        arguments = "history", "2026-05-11", "2026-05-13", SOURCE, "sales", "day", json.dumps({"skip": ODD})
        self.one("SELECT idem.define_pipeline(%s, grain => %s)", "history", "day")
        self.connection.commit()
        self.fails("2D000", self.one, call, *arguments)

        self.connection.autocommit = True
        self.one(call, *arguments)
        self.assertEqual(self.committed("SELECT ok, empty FROM idem.status WHERE pipeline = %s", "history"), (1, 2))

    def test_keys(self):
        self.one("SELECT idem.create_key_table(%s, %s)", "seen", timedelta(hours=1))
        # Often enough for psycopg 3 to prepare the statement.
        for attempt in range(8):
            self.assertIs(self.one("SELECT idem.once(%s, %s)", "seen", ODD), attempt == 0)
            self.connection.commit()
        self.assertEqual(self.one("SELECT array(SELECT idem.once_each(%s, %s))", "seen", [ODD, "b", "b"]), ["b"])

        claim = "SELECT outcome, token, response FROM idem.claim(%s, %s, %s)"
        request = "seen", "charge", json.dumps({"amount": 10})
        outcome, token, _ = self.one(claim, *request)
        self.connection.commit()
        self.assertEqual((outcome, self.committed(claim, *request)[0]), ("new", "busy"))
        self.one("SELECT idem.complete(%s, %s, %s, %s, %s)", "seen", "charge", token, ODD, 201)
        self.connection.commit()
        self.assertEqual(self.committed(claim, *request), ("replay", None, ODD))

    def test_a_lease_outlives_its_transaction(self):
        token = self.one("SELECT idem.begin_run(%s, %s, %s)", "outside", DAY, timedelta(minutes=5))
        self.connection.commit()
        self.fails("ID006", self.one, "SELECT idem.begin_run(%s, %s)", "outside", DAY)
        self.committed("SELECT idem.finish_run(%s, %s)", token, "ok")
        self.assertIs(self.one("SELECT idem.is_done(%s, %s)", "outside", DAY), True)

    def test_producers(self):
        epoch = self.one("SELECT idem.open_producer(%s)", "feed")
        for accepted in True, False:
            self.assertIs(self.one("SELECT idem.accept(%s, %s, %s, %s, %s)", "feed", epoch, "a", 1, 10), accepted)
            self.connection.commit()


class Psycopg2(Calls, unittest.TestCase):
    driver = psycopg2


class Psycopg3(Calls, unittest.TestCase):
    driver = psycopg


class Psycopg2Pooled(Calls, unittest.TestCase):
    driver = psycopg2
    options = (("host", str(POOL)),)


class Psycopg3Pooled(Calls, unittest.TestCase):
    driver = psycopg
    # PgBouncer before 1.21 cannot follow named prepared statements.
    options = (("host", str(POOL)), ("prepare_threshold", None))
