"""Idempotency keys beside a correct hand-written table, which has the same index for expiry."""

import time

from harness import Bench, Pgbench

UPSERT = "ON CONFLICT (key) DO UPDATE SET expires_at = excluded.expires_at WHERE c.expires_at <= now()"
SET_UP = f"""
    SELECT idem.create_key_table('keys');
    CREATE TABLE by_hand (key text COLLATE "C" PRIMARY KEY, expires_at timestamptz NOT NULL);
    CREATE INDEX ON by_hand (expires_at);
    CREATE FUNCTION once_by_hand(k text) RETURNS boolean LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO by_hand AS c VALUES (k, now() + interval '1 day') {UPSERT};
        RETURN FOUND;
    END $$"""
EMPTY = ["TRUNCATE keys, by_hand", "CHECKPOINT"]


def race_batch(b: Bench, count: int, ways: dict[str, str], new_goal: float, repeat_goal: float) -> None:
    """Times two statements that count the new keys of a batch: on an empty table, then again."""
    b.sql(f"{SET_UP}; CREATE TABLE batch AS SELECT md5(g::text) AS k FROM generate_series(1, {count}) g")
    b.sql("VACUUM ANALYZE batch")

    ours, theirs = b.compare(ways, before=EMPTY).values()
    b.expect("new keys", (ours.value, theirs.value), (count, count))
    b.faster("new keys", ours, theirs, new_goal)

    b.do(list(ways.values()))
    ours, theirs = b.compare(ways).values()
    b.expect("new keys among repeats", (ours.value, theirs.value), (0, 0))
    b.faster("repeats", ours, theirs, repeat_goal)


def bench_once(b: Bench) -> None:
    ways = {
        "once": "SELECT count(*) FROM batch WHERE idem.once('keys', k)",
        "PL/pgSQL": "SELECT count(*) FROM batch WHERE once_by_hand(k)",
    }
    race_batch(b, b.rows // 5, ways, new_goal=1.4, repeat_goal=2)


def bench_each(b: Bench) -> None:
    ways = {
        "once_each": "SELECT count(*) FROM idem.once_each('keys', ARRAY(TABLE batch))",
        "set-based SQL": f"""
            WITH won AS (
                INSERT INTO by_hand AS c SELECT k, now() + interval '1 day'
                FROM (SELECT DISTINCT k COLLATE "C" AS k FROM unnest(ARRAY(TABLE batch)) k ORDER BY 1) s
                {UPSERT} RETURNING key)
            SELECT count(*) FROM won""",
    }
    race_batch(b, b.rows // 10, ways, new_goal=1.2, repeat_goal=1.2)


def bench_pgbench(b: Bench) -> None:
    """One key a transaction. Commits do not wait for the disk, which would hide both functions' time."""
    known = 10_000
    b.sql(f"{SET_UP}; ALTER DATABASE bench SET synchronous_commit = off")
    fill = f"SELECT count(idem.once('keys', g::text)), count(once_by_hand(g::text)) FROM generate_series(1, {known}) g"
    for label, highest, before, goal in (("new keys", 10**18, EMPTY, 1.2), ("repeats", known, [*EMPTY, fill], 1.5)):
        draw = f"\\set k random(1, {highest})\n"
        for clients in (1, 4):
            ways = {
                "once": Pgbench(f"{draw}SELECT idem.once('keys', :k)", clients, seconds=1),
                "PL/pgSQL": Pgbench(f"{draw}SELECT once_by_hand(:k)", clients, seconds=1),
            }
            ours, theirs = b.compare(ways, before=before).values()
            b.faster(f"{label}, {clients} at a time", ours, theirs, goal)


def bench_silence(b: Bench) -> None:
    """A repeat or a replay leaves no trace."""
    keys = f"generate_series(1, {b.rows // 100}) g"
    b.sql(f"""{SET_UP}; ALTER TABLE keys SET (autovacuum_enabled = off);
        SELECT count(idem.complete('keys', g::text, token, 'paid', 200)) FROM {keys}, idem.claim('keys', g::text)""")
    b.sql("VACUUM keys")
    for label, seen in (
        ("repeat", "WHERE NOT idem.once('keys', g::text)"),
        ("replay", ", idem.claim('keys', g::text) WHERE response = 'paid'"),
    ):
        query = f"SELECT count(*) FROM {keys} {seen}"
        b.sql("BEGIN")
        b.expect(f"{label}s", b.one(query), b.rows // 100)
        wal = b.one(f"EXPLAIN (ANALYZE, WAL, FORMAT JSON) {query}")[0]["Plan"]["WAL Bytes"]
        b.at_most(f"{label}, WAL", wal, 0, "B")
        b.at_most(f"{label}, transaction ids", b.one("SELECT count(pg_current_xact_id_if_assigned())"), 0)
        b.sql("COMMIT")


def bench_steady(b: Bench) -> None:
    """Claims with a short ttl, round after round, with the expiry and VACUUM that would run meanwhile."""
    count = b.rows // 50
    b.sql("SELECT idem.create_key_table('keys', '200 milliseconds')")
    sizes = []
    for _ in range(16):
        b.sql(f"""SELECT count(idem.complete('keys', k, token, 'paid', 200))
            FROM (SELECT gen_random_uuid()::text AS k FROM generate_series(1, {count})) s, idem.claim('keys', k)""")
        sizes.append(b.one("SELECT pg_total_relation_size('keys')"))
        time.sleep(0.2)
        b.do(["CALL idem.expire('keys')", "VACUUM (TRUNCATE false) keys"])
        b.expect("backlog", b.one("SELECT count(*) FROM keys"), 0)
    b.at_most("size after 16 rounds over size after 8", sizes[-1] / sizes[7], 1.1, "x")
