"""Replace and upsert beside the SQL that an expert would write, on one day of a table with two indexes."""

import time

import psycopg2
from harness import Bench, Result

DAY = "'2026-05-12'"
VALUES = ("customer", "amount", "note", "placed_at")


def differs(other: str) -> str:
    ours, theirs = (", ".join(f"{table}.{column}" for column in VALUES) for table in ("t", other))
    return f"({ours}) IS DISTINCT FROM ({theirs})"


def assign(other: str) -> str:
    return ", ".join(f"{column} = {other}.{column}" for column in VALUES)


WAYS = {
    "replace_partition": f"SELECT idem.replace_partition('orders', {DAY}, 'delivery')",
    "upsert": "SELECT idem.upsert('orders', 'delivery')",
    "DELETE+INSERT": f"DELETE FROM orders WHERE day = {DAY}; INSERT INTO orders TABLE delivery",
    "INSERT": "INSERT INTO orders TABLE delivery",
    "ON CONFLICT": f"""
        INSERT INTO orders AS t TABLE delivery
        ON CONFLICT (day, id) DO UPDATE SET {assign("excluded")} WHERE {differs("excluded")}""",
    "FULL JOIN diff": f"""
        WITH change AS MATERIALIZED (
            SELECT t.ctid AS old, d.* FROM orders_day t FULL JOIN delivery d ON (d.day, d.id) = (t.day, t.id)
            WHERE t.id IS NULL OR d.id IS NULL OR {differs("d")}),
        gone AS (DELETE FROM orders_day WHERE ctid = ANY (ARRAY(SELECT old FROM change WHERE id IS NULL))),
        changed AS (UPDATE orders_day t SET {assign("c")} FROM change c WHERE t.ctid = c.old AND c.id IS NOT NULL)
        INSERT INTO orders_day SELECT day, id, {", ".join(VALUES)} FROM change WHERE old IS NULL""",
}


def set_memory(b: Bench, megabytes: int) -> None:
    """For the contenders' connections, which are made later."""
    for setting in ("work_mem", "maintenance_work_mem"):
        b.sql(f"ALTER DATABASE {b.one('SELECT current_database()')} SET {setting} = '{megabytes}MB'")


def prepare(b: Bench, rows: int, per_mille: int, order: str = "id") -> None:
    """Makes yesterday's and today's delivery. Of ten changes, eight are updates, one a delete and one a new row."""
    b.sql(f"""
        DROP TABLE IF EXISTS earlier, delivery;
        CREATE TABLE earlier AS
            SELECT date {DAY} AS day, n::bigint AS id, abs(hashint4(n) % 50000) AS customer,
                   (abs(hashint4(n + 7) % 1000000) / 100.0)::numeric(9, 2) AS amount, md5(n::text) AS note,
                   timestamptz {DAY} + n * interval '5 ms' AS placed_at
            FROM generate_series(1, {rows}) n;
        CREATE TABLE delivery AS
            SELECT day, id + CASE WHEN change = 9 THEN {rows} ELSE 0 END AS id, customer,
                   (amount + CASE WHEN change < 8 THEN 1 ELSE 0 END)::numeric(9, 2) AS amount, note, placed_at
            FROM earlier, LATERAL (SELECT CASE WHEN abs(hashint8(id * 3) % 1000) < {per_mille}
                                               THEN abs(hashint8(id * 5) % 10) END AS change) c
            WHERE change IS DISTINCT FROM 8 ORDER BY {order}""")
    b.sql("VACUUM ANALYZE delivery")
    set_memory(b, 256)


def reset(filled: bool) -> list[str]:
    """Work that puts the table back to yesterday's delivery, or to none."""
    return [
        f"""DROP TABLE IF EXISTS orders;
            CREATE TABLE orders (LIKE earlier, PRIMARY KEY (day, id)) PARTITION BY RANGE (day);
            CREATE INDEX ON orders (customer);
            CREATE TABLE orders_day (LIKE orders);
            INSERT INTO orders_day SELECT * FROM earlier WHERE {filled};
            ALTER TABLE orders ATTACH PARTITION orders_day FOR VALUES FROM ({DAY}) TO ('2026-05-13')""",
        "VACUUM ANALYZE orders_day",
        "CHECKPOINT",
    ]


def race(b: Bench, names: list[str], filled: bool = True, rounds: int | None = None) -> dict[str, Result]:
    """Runs some of the ways, and checks after each that the table equals the delivery."""
    digest = "SELECT count(*), sum(hashtextextended(t::text, 0)::numeric) FROM {} t"
    expected = b.sql(digest.format("delivery"))
    return b.compare(
        {name: WAYS[name] for name in names},
        before=reset(filled),
        check=lambda: b.expect("the table", b.sql(digest.format("orders")), expected),
        rounds=rounds,
    )


def touched_rows(b: Bench) -> int:
    """Rows that the last load wrote, deleted or locked."""
    first = "(SELECT xmin FROM orders_day WHERE ctid = '(0,1)')"
    return int(b.one(f"SELECT count(*) FROM orders_day WHERE xmax <> '0' OR NOT xmin = {first}"))


def bench_rerun(b: Bench) -> None:
    prepare(b, b.rows, 0)
    r = race(b, ["replace_partition", "DELETE+INSERT", "FULL JOIN diff", "upsert", "ON CONFLICT"])
    b.faster("replace, rerun", r["replace_partition"], r["DELETE+INSERT"], goal=20)
    b.faster("replace, rerun", r["replace_partition"], r["FULL JOIN diff"], goal=3)
    b.at_most("replace, rerun, WAL", r["replace_partition"].wal, 10_000, "B")
    b.faster("upsert, rerun", r["upsert"], r["ON CONFLICT"], goal=5)
    set_memory(b, 64)
    spilled = race(b, ["replace_partition"])["replace_partition"]
    b.note("replace, rerun, time when it spills", spilled.seconds / r["replace_partition"].seconds, "x")
    b.do([*reset(filled=True), WAYS["replace_partition"], WAYS["upsert"]])
    b.at_most("rows that the two reruns wrote or locked", touched_rows(b), 0)


def bench_one_percent(b: Bench) -> None:
    prepare(b, b.rows, 10)
    r = race(b, ["replace_partition", "DELETE+INSERT", "FULL JOIN diff"])
    b.faster("1% changed", r["replace_partition"], r["DELETE+INSERT"], goal=10)
    b.faster("1% changed", r["replace_partition"], r["FULL JOIN diff"], goal=2)


def bench_shuffled(b: Bench) -> None:
    prepare(b, b.rows, 10, order="note")
    r = race(b, ["replace_partition", "FULL JOIN diff"])
    b.faster("1% changed, shuffled", r["replace_partition"], r["FULL JOIN diff"], goal=2)


def bench_first_load(b: Bench) -> None:
    prepare(b, b.rows, 0)
    r = race(b, ["replace_partition", "INSERT"], filled=False)
    b.faster("first load", r["replace_partition"], r["INSERT"], goal=1.1)


def bench_all_changed(b: Bench) -> None:
    prepare(b, b.rows, 1000)
    r = race(b, ["replace_partition", "DELETE+INSERT"])
    b.faster("everything changed", r["replace_partition"], r["DELETE+INSERT"], goal=0.8)


def bench_cancel(b: Bench) -> None:
    """Stops a rewrite ever later, until one gets through, and times how long each takes to answer."""
    prepare(b, b.rows, 1000)
    b.do(reset(filled=True))
    for name in ("replace_partition", "swap_partition"):
        delays, seconds = [], 0.05
        while True:
            b.sql(f"BEGIN; SET LOCAL statement_timeout = {seconds * 1000:.0f}")
            start = time.perf_counter()
            try:
                b.sql(f"SELECT idem.{name}('orders', {DAY}, 'delivery')")
                break
            except psycopg2.errors.QueryCanceled:
                seconds *= 1.6
            finally:
                delays.append(time.perf_counter() - start)
                b.sql("ROLLBACK")
        b.at_most(f"{name}, slowest answer to a cancel", max(t - 0.05 * 1.6**n for n, t in enumerate(delays)), 1, "s")


def bench_small_batch(b: Bench) -> None:
    rows = b.rows * 10
    b.sql(f"""CREATE TABLE accounts AS SELECT n::bigint AS id, 0 AS balance FROM generate_series(1, {rows}) n;
              ALTER TABLE accounts ADD PRIMARY KEY (id); ANALYZE accounts""")
    b.sql("CHECKPOINT")
    batch = f"SELECT n * {rows // 9} AS id, (random() * 1e9)::int AS balance FROM generate_series(1, 10) n"
    r = b.compare({"upsert": f"SELECT idem.upsert('accounts', '{batch}')"}, rounds=51)
    b.expect("rows written", r["upsert"].value["updated"], 10)
    b.at_most(f"upsert of 10 rows into {rows:,}", r["upsert"].seconds, 0.005, "s")


def bench_many_partitions(b: Bench) -> None:
    b.sql("CREATE TABLE visits (day date, id int, seconds int, PRIMARY KEY (day, id)) PARTITION BY RANGE (day)")
    for n, (day, following) in enumerate(
        b.sql(f"SELECT date {DAY} - n, date {DAY} - n + 1 FROM generate_series(0, 999) n")
    ):
        b.sql(f"CREATE TABLE visits_{n} PARTITION OF visits FOR VALUES FROM (%s) TO (%s)", [day, following])
    day = "SELECT $1 AS day, id, (random() * 1e9)::int AS seconds FROM generate_series(1, 100) id"
    r = b.compare({"replace_partition": f"SELECT idem.replace_partition('visits', '2025-05-12', '{day}')"}, rounds=51)
    b.expect("rows written", r["replace_partition"].value["updated"], 100)
    b.at_most("replace of 100 rows among 1,000 partitions", r["replace_partition"].seconds, 0.005, "s")


def bench_tenfold(b: Bench) -> None:
    """With 1% changed, and the server's default maintenance_work_mem, which both sizes outgrow."""
    results = []
    for rows in (b.rows, b.rows * 10):
        prepare(b, rows, 10)
        set_memory(b, 64)
        results.append(race(b, ["replace_partition"], rounds=3)["replace_partition"])
    b.at_most("time for ten times the rows", results[1].seconds / results[0].seconds, 13, "x")
    b.at_most("memory over maintenance_work_mem", max(r.memory for r in results) / (64 * 2**20), 2, "x")
