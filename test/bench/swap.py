"""swap_partition against the two ways to rewrite a partition by hand."""

import statistics
import threading
import time

from harness import Bench

DAY = "'2026-05-12'"
BOUNDS = f"FOR VALUES FROM ({DAY}) TO ('2026-05-13')"
SWAP = f"SELECT idem.swap_partition('fact', {DAY}, 'stage')"
CHECKSUM = "SELECT sum(hashtext(t::text)::bigint) FROM {} t"
RESET = [
    f"""DROP TABLE IF EXISTS fact;
        CREATE TABLE fact (LIKE stage, PRIMARY KEY (day, id)) PARTITION BY RANGE (day);
        CREATE INDEX ON fact (customer);
        CREATE TABLE leaf (LIKE fact);
        INSERT INTO leaf SELECT id, day, customer, amount + 1, note, at FROM stage;
        ALTER TABLE fact ATTACH PARTITION leaf {BOUNDS}""",
    "VACUUM ANALYZE leaf",
    "CHECKPOINT",
]


def make_stage(b: Bench) -> None:
    b.sql(f"""CREATE TABLE stage AS
        SELECT g::bigint AS id, date {DAY} AS day, hashint4(g) & 65535 AS customer,
               round((hashint4(-g) & 1048575) / 100.0, 2) AS amount, md5(g::text) AS note,
               timestamptz {DAY} + g * interval '1 ms' AS at
        FROM generate_series(1, {b.rows}) g""")
    b.sql("VACUUM ANALYZE stage")


def bench_rewrite(b: Bench) -> None:
    """Every row of a partition with two indexes changes."""
    make_stage(b)
    expected = b.one(CHECKSUM.format("stage"))
    r = b.compare(
        {
            "swap_partition": SWAP,
            "DELETE+INSERT": f"DELETE FROM fact WHERE day = {DAY}; INSERT INTO fact TABLE stage",
            "DETACH/ATTACH": f"""
                CREATE TABLE fresh (LIKE fact, CHECK (day >= {DAY} AND day < '2026-05-13'));
                INSERT INTO fresh TABLE stage;
                ALTER TABLE fresh ADD PRIMARY KEY (day, id); CREATE INDEX ON fresh (customer); ANALYZE fresh;
                ALTER TABLE fact DETACH PARTITION leaf;
                ALTER TABLE fact ATTACH PARTITION fresh {BOUNDS};
                DROP TABLE leaf""",
        },
        before=RESET,
        check=lambda: b.expect("checksum", b.one(CHECKSUM.format("fact")), expected),
    )
    b.faster("swap", r["swap_partition"], r["DELETE+INSERT"], goal=4)
    b.faster("swap", r["swap_partition"], r["DETACH/ATTACH"], goal=1)


def time_exchange(b: Bench) -> float:
    """Holds a swap at the exchange with a reader, and times it from that reader's end to its own."""
    reader, loader = b.connect().cursor(), b.connect().cursor()
    ended = []

    def swap() -> None:
        loader.execute(f"BEGIN; {SWAP}")
        ended.append(time.perf_counter())

    reader.execute("BEGIN; SELECT FROM leaf LIMIT 1")
    thread = threading.Thread(target=swap)
    thread.start()
    # The swap waits in spells: catch the start of one.
    waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted AND clock_timestamp() < waitstart + interval '50 ms'"
    while thread.is_alive() and not b.one(waiting):
        time.sleep(0.01)
    start = time.perf_counter()
    reader.execute("COMMIT")
    thread.join()
    b.expect("the swap waited for the reader", ended[0] > start, True)
    loader.execute("COMMIT")
    return ended[0] - start


def bench_exclusive_lock(b: Bench) -> None:
    """How long a swap keeps readers out before its caller can commit."""
    make_stage(b)
    for statement in RESET:
        b.sql(statement)
    b.at_most(
        "exclusive lock before the commit", statistics.median(time_exchange(b) for _ in range(b.rounds)), 0.01, "s"
    )
