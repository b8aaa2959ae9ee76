"""The workloads that load tables."""

from __future__ import annotations

from client import Client, Workload

# Load n of a day. Row 0 holds n; from one load to the next, rows stay, change, come and go. Some are TOASTed.
SCHEMA = """
    CREATE FUNCTION content(day date, load bigint) RETURNS TABLE (day date, id int, value bigint, note text)
    LANGUAGE sql IMMUTABLE AS $$
        SELECT day, id, CASE WHEN id % 4 = 0 THEN load ELSE id END,
               repeat('x', CASE WHEN id % 100 = 0 THEN 3000 ELSE 10 END)
        FROM generate_series(0, 300 + (load % 50)::int) id WHERE id = 0 OR id % 7 <> load % 7 $$;
    CREATE TABLE slice_shape (day date NOT NULL, id int NOT NULL, value bigint, note text);
    ALTER TABLE slice_shape ALTER note SET STORAGE EXTERNAL"""

SOURCE = "SELECT * FROM content($1::date, ($3->>0)::bigint)"
DAYS = ["2020-01-01", "2020-01-02", "2020-01-03"]
NOT_WHOLE = "slices that were not one whole load"


def slices(table: str, where: str = "true") -> str:
    """The query for each day, the load that it claims to be, and whether it is exactly that."""
    digest = "ARRAY[count(*), sum(hashtext(concat_ws(' ', id, value, md5(note))))]"
    return f"""
        SELECT day, load, digest = (SELECT {digest} FROM content(day, load)) AS whole
        FROM (SELECT day, max(value) FILTER (WHERE id = 0) AS load, {digest} AS digest
              FROM {table} WHERE {where} GROUP BY day) stored"""


class Slices(Workload):
    """Clients reload the same few days. A journal, written under the load's lock, gives the order of commits."""

    weight = 2
    shape = ", PRIMARY KEY (day, id)) PARTITION BY RANGE (day"
    snapshots_hold = True  # does a reader's snapshot decide which load it sees?

    def __init__(self) -> None:
        super().__init__()
        self.acknowledged: set[int] = set()

    def set_up(self, client: Client) -> None:
        client.sql(f"""
            CREATE TABLE {self.name} (LIKE slice_shape INCLUDING ALL {self.shape});
            CREATE INDEX ON {self.name} (value);
            CREATE TABLE {self.name}_journal (position serial, day date, load bigint, PRIMARY KEY (day, position))""")
        for day in DAYS:
            client.sql("SELECT idem.replace_partition(%s, %s, %s, 'day', params => '[0]')", self.name, day, SOURCE)
            self.record(client, [day], 0)

    def record(self, client: Client, days: list[str], load: int) -> None:
        client.sql(f"INSERT INTO {self.name}_journal (day, load) SELECT unnest(%s::date[]), %s", days, load)

    def replace(self, client: Client, day: str, load: int) -> str:
        """Commits the load in one of the ways, and says which."""
        way = client.random.choice(["replace_partition"] * 3 + ["replace_partitions", "replace_where"])
        days = sorted({day, client.random.choice(DAYS)}) if way == "replace_partitions" else [day]
        source = f"SELECT c.* FROM unnest('{{{','.join(days)}}}'::date[]) d, content(d, {load}) c"
        with client.transaction():
            if way == "replace_partition":
                client.sql("SELECT idem.replace_partition(%s, %s, %s, 'day')", self.name, day, source)
            elif way == "replace_partitions":
                client.sql("SELECT idem.replace_partitions(%s, %s, 'day', 'day')", self.name, source)
            else:
                client.sql("SELECT idem.replace_where(%s, %s, %s)", self.name, f"day = '{day}'", source)
            self.record(client, days, load)
        return way

    def act(self, client: Client) -> None:
        day, load = client.random.choice(DAYS), next(self.numbers)

        def work() -> None:
            self.done.add(self.replace(client, day, load))
            self.acknowledged.add(load)

        client.deliver(work)

    def read(self, client: Client, must_be_latest: bool) -> None:
        rows = client.sql(f"""
            SELECT day::text, load, whole,
                   (SELECT j.load FROM {self.name}_journal j WHERE j.day = s.day ORDER BY position DESC LIMIT 1)
            FROM ({slices(self.name)}) s""")
        self.forbid(NOT_WHOLE, [row for row in rows if not row[2]])
        self.forbid("empty slices", set(DAYS) - {row[0] for row in rows})
        if must_be_latest:
            self.forbid("slices that were not the last committed load", [row for row in rows if row[1] != row[3]])
        self.done.add("reads")

    def watch(self, client: Client) -> None:
        with client.transaction():
            client.sql("SELECT")
            client.dawdle()
            self.read(client, self.snapshots_hold)

    def check(self, client: Client) -> None:
        self.read(client, True)
        self.forbid("lost loads", self.acknowledged - set(client.column(f"SELECT load FROM {self.name}_journal")))


class Replaces(Slices):
    name = "replaces"


class KeylessReplaces(Slices):
    """No unique index stands in the way of a second copy."""

    name = "keyless_replaces"
    shape = ""


class Swaps(Slices):
    """Swaps, with replaces of the same partitions in between."""

    name = "swaps"
    snapshots_hold = False

    def replace(self, client: Client, day: str, load: int) -> str:
        if client.chance(0.3):
            return super().replace(client, day, load)
        with client.transaction("READ COMMITTED"):
            client.sql("SELECT idem.swap_partition(%s, %s, %s, params => %s)", self.name, day, SOURCE, f"[{load}]")
            self.record(client, [day], load)
        return "swap_partition"


class DeleteInsert(KeylessReplaces):
    """The control: the usual hand-written load, in one transaction."""

    name = "plain_delete_insert"
    weight = 4
    must_find = NOT_WHOLE

    def replace(self, client: Client, day: str, load: int) -> str:
        with client.transaction("READ COMMITTED"):
            client.sql(f"DELETE FROM {self.name} WHERE day = %s", day)
            client.sql(f"INSERT INTO {self.name} SELECT * FROM content(%s, %s)", day, load)
            self.record(client, [day], load)
        return "DELETE+INSERT"


class Upserts(Workload):
    """Overlapping batches, of which the highest version must win whatever the order of commits."""

    name = "upserts"
    weight = 2

    def __init__(self) -> None:
        super().__init__()
        self.acknowledged: set[int] = set()

    def set_up(self, client: Client) -> None:
        client.sql("""
            CREATE TABLE accounts (id bigint PRIMARY KEY, version bigint, note text);
            CREATE TABLE batches (version bigint);
            CREATE FUNCTION batch(version bigint) RETURNS SETOF accounts LANGUAGE sql IMMUTABLE AS $$
                SELECT version * 5 + (hashint8(version * 100 + n) & 127), version, md5(version::text)
                FROM generate_series(1, 40) n $$""")

    def act(self, client: Client) -> None:
        version = next(self.numbers)

        def work() -> None:
            with client.transaction():
                source = f"SELECT * FROM batch({version})"
                client.sql("SELECT idem.upsert('accounts', %s, version_by => 'version')", source)
                client.sql("INSERT INTO batches VALUES (%s)", version)
            self.acknowledged.add(version)
            self.done.add("upsert")

        client.deliver(work)

    def check(self, client: Client) -> None:
        wrong = client.sql("""
            WITH newest AS (SELECT DISTINCT ON (id) b.* FROM batches, batch(version) b ORDER BY id, b.version DESC)
            (TABLE accounts EXCEPT ALL TABLE newest) UNION ALL (TABLE newest EXCEPT ALL TABLE accounts)""")
        self.forbid("rows that are not the newest committed version", wrong)
        self.forbid("lost batches", self.acknowledged - set(client.column("TABLE batches")))


class Increments(Workload):
    """Writers that commit out of order, and copies by their sequence and their clock."""

    name = "increments"
    weight = 3

    def set_up(self, client: Client) -> None:
        client.sql("""
            CREATE TABLE feed (id bigserial PRIMARY KEY, at timestamptz DEFAULT now());
            CREATE INDEX ON feed (at);
            CREATE TABLE copy_by_id (LIKE feed INCLUDING INDEXES);
            CREATE TABLE copy_by_at (LIKE feed INCLUDING INDEXES)""")

    def copy(self, client: Client, cursor: str) -> None:
        with client.transaction():
            committed = client.column("SELECT id FROM feed")
            client.sql("SELECT idem.load_incremental(%s, 'feed', %s)", f"copy_by_{cursor}", cursor)
            self.forbid("skipped rows", set(committed) - set(client.column(f"SELECT id FROM copy_by_{cursor}")))
        self.done.add("load_incremental")

    def act(self, client: Client) -> None:
        if client.chance(0.4):
            self.copy(client, client.random.choice(["id", "at"]))
            return
        with client.transaction():
            for _ in range(2):
                client.dawdle()
                client.sql("INSERT INTO feed DEFAULT VALUES")

    def check(self, client: Client) -> None:
        for cursor in ("id", "at"):
            self.copy(client, cursor)
            self.forbid("rows from nowhere", client.sql(f"TABLE copy_by_{cursor} EXCEPT ALL TABLE feed"))
