"""The workloads whose effects must happen once: keys, claims, runs, leases, producers and expiry."""

from __future__ import annotations

import contextlib
import datetime
import json
import time
from collections import Counter
from collections.abc import Iterable, Iterator

from client import PATIENCE, Client, RefusalError, Workload
from loads import NOT_WHOLE, SOURCE, slices

REPEATED = "repeated effects"


def repeats(values: Iterable[object]) -> list[object]:
    return [value for value, count in Counter(values).items() if count > 1]


@contextlib.contextmanager
def expecting(sqlstate: str, workload: Workload, what: str) -> Iterator[None]:
    """Counts an error that is part of the protocol."""
    try:
        yield
    except RefusalError as error:
        if error.sqlstate != sqlstate:
            raise
        workload.done.add(what)


class Effects(Workload):
    """Each effect is a row in a table that would take it any number of times."""

    def __init__(self) -> None:
        super().__init__()
        self.acknowledged: set[str] = set()

    def set_up(self, client: Client) -> None:
        client.sql(f"CREATE TABLE {self.name} (key text)")

    def check(self, client: Client) -> None:
        effects = client.column(f"TABLE {self.name}")
        self.forbid(REPEATED, repeats(effects))
        self.forbid("lost effects", self.acknowledged - set(effects))


class Messages(Effects):
    name = "messages"
    weight = 2

    def set_up(self, client: Client) -> None:
        super().set_up(client)
        client.sql("SELECT idem.create_key_table('message_keys', NULL)")

    def act(self, client: Client) -> None:
        way = client.random.choice(["once", "once_each", "execute_once"])
        keys = [str(self.contended(client)) for _ in range(4 if way == "once_each" else 1)]

        def work() -> None:
            with client.transaction():
                if way == "once":
                    client.sql("INSERT INTO messages SELECT %s WHERE idem.once('message_keys', %s)", keys[0], keys[0])
                elif way == "once_each":
                    client.sql("INSERT INTO messages SELECT idem.once_each('message_keys', %s)", keys)
                else:
                    effect = f"INSERT INTO messages VALUES ('{keys[0]}')"
                    client.sql("SELECT idem.execute_once('message_keys', %s, %s)", keys[0], effect)
            self.acknowledged.update(keys)
            self.done.add(way)

        client.deliver(work)

    def check(self, client: Client) -> None:
        super().check(client)
        self.forbid("keys without their effect", client.sql("SELECT key FROM message_keys EXCEPT TABLE messages"))


class PlainMessages(Effects):
    """The control: the same deliveries with no key."""

    name = "plain_insert"
    must_find = REPEATED

    def act(self, client: Client) -> None:
        key = str(next(self.numbers))

        def work() -> None:
            client.sql("INSERT INTO plain_insert VALUES (%s)", key)
            self.acknowledged.add(key)
            self.done.add("INSERT")

        client.deliver(work)


class Claims(Workload):
    """Effects outside the database, which this process stands for. Odd keys may be taken over."""

    name = "claims"
    weight = 2

    def __init__(self) -> None:
        super().__init__()
        self.tokens: list[int] = []
        self.at_most_once: list[int] = []
        self.responses: set[tuple[int, str]] = set()

    def set_up(self, client: Client) -> None:
        client.sql("SELECT idem.create_key_table('claim_keys', NULL)")

    def claim(self, client: Client, key: int) -> tuple[str, int | None, str]:
        query = "SELECT outcome, token, response FROM idem.claim('claim_keys', %s, NULL, '20 ms', %s)"
        ((outcome, token, response),) = client.sql(query, str(key), key % 2 == 1)
        return outcome, token, response

    def act(self, client: Client) -> None:
        key = self.contended(client)
        outcome, token, response = client.insist(lambda: self.claim(client, key))
        self.done.add(outcome)
        if outcome == "replay":
            self.responses.add((key, response))
        if token is None:
            return
        self.tokens.append(token)
        if client.chance(0.1):
            with expecting("ID004", self, "fenced"):
                client.sql("SELECT idem.release('claim_keys', %s, %s)", str(key), token)
            return
        if key % 2 == 0:
            self.at_most_once.append(key)
        client.dawdle()

        def complete() -> None:
            client.sql("SELECT idem.complete('claim_keys', %s, %s, %s)", str(key), token, f"by {token}")
            self.responses.add((key, f"by {token}"))

        if client.chance(0.8):  # else the holder dies
            with expecting("ID004", self, "fenced"):
                client.deliver(complete)

    def check(self, client: Client) -> None:
        self.forbid("tokens handed out twice", repeats(self.tokens))
        self.forbid(REPEATED, repeats(self.at_most_once))
        for key, response in self.responses:
            answer = self.claim(client, key)
            self.forbid("lost or changed responses", answer != ("replay", None, response) and (key, response, answer))


class Ledgered(Effects):
    """Effects that the pipeline of the same name records."""

    def watch(self, client: Client) -> None:
        disagreements = client.sql(f"""
            SELECT key, status, effects
            FROM (SELECT partition_key AS key, status FROM idem.ledger WHERE pipeline = '{self.name}') l
            FULL JOIN (SELECT key, count(*) AS effects FROM {self.name} GROUP BY key) e USING (key)
            WHERE (status IS NOT DISTINCT FROM 'ok') <> (effects IS NOT NULL) OR effects > 1""")
        self.forbid("keys on which ledger and data disagree", disagreements)
        self.done.add("reads")

    def check(self, client: Client) -> None:
        super().check(client)
        self.watch(client)
        attempts = client.sql("SELECT partition_key, attempt, status FROM idem.attempts WHERE pipeline = %s", self.name)
        succeeded = sorted(key for key, _, status in attempts if status == "ok")
        effects = sorted(client.column(f"TABLE {self.name}"))
        self.forbid("attempts that disagree with the data", set(succeeded) ^ set(effects) or repeats(succeeded))
        self.forbid("attempts that never ended", [attempt for attempt in attempts if attempt[2] == "running"])
        running = client.sql("SELECT * FROM idem.ledger WHERE pipeline = %s AND status = 'running'", self.name)
        self.forbid("keys that stayed running", running)


class Runs(Ledgered):
    """Runs and backfills that add an effect and load a day, whose partition may be missing. Some fail at the end."""

    name = "runs"
    weight = 3
    script = f"""
        INSERT INTO runs VALUES (idem.current_partition());
        SELECT idem.replace_partition('run_days', idem.current_partition(), $${SOURCE}$$);
        SELECT 1 / ($3->>1)::int"""

    def __init__(self) -> None:
        super().__init__()
        self.failures: list[str] = []

    def set_up(self, client: Client) -> None:
        super().set_up(client)
        client.sql("""
            SELECT idem.define_pipeline('runs', 'day');
            CREATE TABLE run_days (LIKE slice_shape INCLUDING ALL, PRIMARY KEY (day, id)) PARTITION BY RANGE (day);
            CREATE TABLE run_days_first PARTITION OF run_days FOR VALUES FROM ('2000-01-01') TO ('2000-01-11')""")

    def run(self, client: Client, day: str, params: str) -> None:
        with client.transaction():
            try:
                result = client.one("SELECT idem.run('runs', %s, %s, params => %s)", day, self.script, params)
            except RefusalError:
                # A fault can hit the worker that records the failure, and then the run says so.
                if not any(notice.startswith("WARNING") for notice in client.connection.notices):
                    self.failures.append(day)
                raise
        self.acknowledged.add(day)
        self.done.add("run" if result["ran"] else "skipped")

    def backfill(self, client: Client, days: list[str], params: str) -> None:
        client.sql("CALL idem.backfill('runs', %s, %s, %s, params => %s)", days[0], days[-1], self.script, params)
        self.acknowledged.update(days)
        self.done.add("backfill")

    def act(self, client: Client) -> None:
        first = self.contended(client)
        days = [str(datetime.date(2000, 1, 1) + datetime.timedelta(2 * first + n)) for n in range(3)]
        load = client.random.randrange(1000)
        if client.chance(0.15):
            client.deliver(lambda: self.backfill(client, days, json.dumps([load, 1])))
            return
        day, params = client.random.choice(days), json.dumps([load, int(client.chance(0.8))])
        with expecting("22012", self, "failed"):
            client.deliver(lambda: self.run(client, day, params))

    def check(self, client: Client) -> None:
        super().check(client)
        days = client.sql(f"SELECT day::text, whole FROM ({slices('run_days')}) s")
        self.forbid(NOT_WHOLE, [day for day, whole in days if not whole])
        self.forbid("days that disagree with the ledger", {day for day, _ in days} ^ set(client.column("TABLE runs")))
        recorded = client.column(
            "SELECT partition_key FROM idem.attempts WHERE pipeline = 'runs' AND sqlstate = '22012'"
        )
        self.forbid("failures that are not on record", Counter(self.failures) - Counter(recorded))


class Leases(Ledgered):
    """Workers that take keys from the worklist, and die or come late."""

    name = "leases"

    def __init__(self) -> None:
        super().__init__()
        self.enqueued: set[str] = set()
        self.tokens: list[int] = []

    def set_up(self, client: Client) -> None:
        super().set_up(client)
        client.sql(
            "SELECT idem.define_pipeline('leases', max_attempts => 1000, backoff => '1 ms', backoff_cap => '5 ms')"
        )

    def work(self, client: Client) -> None:
        for key, token, _ in client.sql("SELECT * FROM idem.next_runs('leases', 2, '50 ms')"):
            self.tokens.append(token)
            client.dawdle()
            with expecting("ID004", self, "fenced"):
                with client.transaction():
                    client.sql("SELECT idem.finish_run(%s)", token)
                    client.sql("INSERT INTO leases VALUES (%s)", key)
                self.acknowledged.add(key)
                self.done.add("finish_run")

    def act(self, client: Client) -> None:
        key = str(next(self.numbers))
        client.insist(lambda: client.sql("SELECT idem.enqueue('leases', %s)", [key]))
        self.enqueued.add(key)
        self.work(client)

    def check(self, client: Client) -> None:
        deadline = time.monotonic() + PATIENCE
        unfinished = "SELECT * FROM idem.ledger WHERE pipeline = 'leases' AND status <> 'ok'"
        while client.sql(unfinished) and time.monotonic() < deadline:
            self.work(client)
        self.forbid("keys that were never done", self.enqueued - set(client.column("TABLE leases")))
        self.forbid("tokens handed out twice", repeats(self.tokens))
        super().check(client)


class Streams(Effects):
    """Consumers of one ordered stream, which fence each other and send batches again."""

    name = "streams"
    weight = 2

    def __init__(self) -> None:
        super().__init__()
        self.epochs: list[int] = []

    def set_up(self, client: Client) -> None:
        super().set_up(client)
        self.epochs.append(client.one("SELECT idem.open_producer('streams')"))

    def act(self, client: Client) -> None:
        if client.chance(0.15):
            newest = max(self.epochs)
            self.epochs.append(epoch := client.one("SELECT idem.open_producer('streams')"))
            self.forbid("epochs that went back", epoch <= newest and (newest, epoch))
            self.done.add("open_producer")
            return
        epoch = client.random.choice(self.epochs[-2:]) if client.chance(0.2) else max(self.epochs)
        batch = max(0, len(self.acknowledged) // 5 - client.chance(0.2))
        first, last = 5 * batch, 5 * batch + 4

        def work() -> None:
            is_fenced = epoch < max(self.epochs)
            with client.transaction():
                if client.one("SELECT idem.accept('streams', %s, 's', %s, %s)", epoch, first, last):
                    client.sql("INSERT INTO streams SELECT generate_series(%s, %s)", first, last)
            self.forbid("batches from a fenced epoch", is_fenced and epoch)
            self.acknowledged.update({str(number) for number in range(first, last + 1)})
            self.done.add("accept")

        with expecting("ID004", self, "fenced"):
            client.deliver(work)

    def check(self, client: Client) -> None:
        super().check(client)
        self.forbid("epochs handed out twice", repeats(self.epochs))
        position = client.one("SELECT coalesce(last_seq, -1) FROM idem.producers WHERE producer = 'streams'")
        stored = set(client.column("SELECT key::int FROM streams"))
        self.forbid("rows that disagree with the position", stored ^ set(range(position + 1)))


class Expiry(Workload):
    """Rows that expire at once unless a client renews them first. A trigger on one table notes each delete."""

    name = "expiry"
    weight = 2
    tables = ("visits", "audited_visits")

    def __init__(self) -> None:
        super().__init__()
        self.added: dict[str, set[int]] = {table: set() for table in self.tables}
        self.renewed: dict[str, set[int]] = {table: set() for table in self.tables}

    def set_up(self, client: Client) -> None:
        for table in self.tables:
            client.sql(f"""
                CREATE TABLE {table} (id bigserial PRIMARY KEY, until timestamptz DEFAULT now());
                SELECT idem.set_ttl('{table}', '0', 'until')""")
        client.sql("""
            SELECT idem.create_key_table('brief_keys', '100 ms');
            CREATE TABLE departed (id bigint);
            CREATE FUNCTION depart() RETURNS trigger LANGUAGE plpgsql AS $$
                BEGIN INSERT INTO public.departed VALUES (OLD.id); RETURN NULL; END $$;
            CREATE TRIGGER depart AFTER DELETE ON audited_visits FOR EACH ROW EXECUTE FUNCTION depart()""")

    def act(self, client: Client) -> None:
        table = client.random.choice(self.tables)
        if client.chance(0.2):
            client.sql("CALL idem.expire(%s)", table)
            self.done.add("expire")
            return
        ids = client.column(f"INSERT INTO {table} SELECT FROM generate_series(1, 40) RETURNING id")
        self.added[table].update(ids)
        client.sql("SELECT idem.once_each('brief_keys', %s)", [str(number % 500) for number in ids])
        with client.transaction():
            renew = f"UPDATE {table} SET until = now() + '1 day' WHERE id = ANY (%s) RETURNING id"
            renewed = client.column(renew, client.random.sample(ids, 5))
        self.renewed[table].update(renewed)
        self.done.add("renewals")

    def check(self, client: Client) -> None:
        # Using a key table in a new connection starts the worker, if a fault ended it.
        client.close()
        client.sql("SELECT idem.once('brief_keys', 'last')")
        expired = """
            SELECT id::text FROM visits WHERE until < now() UNION ALL SELECT id::text FROM audited_visits
            WHERE until < now() UNION ALL SELECT key FROM brief_keys"""
        deadline = time.monotonic() + PATIENCE
        while client.sql(expired) and time.monotonic() < deadline:
            time.sleep(0.1)
        self.forbid("rows that the worker left", client.sql(expired))

        for table in self.tables:
            kept = set(client.column(f"SELECT id FROM {table}"))
            self.forbid("renewed rows that were deleted", self.renewed[table] - kept)
        accounted = client.column("SELECT id FROM audited_visits UNION ALL TABLE departed")
        self.forbid(REPEATED, repeats(accounted))
        self.forbid("deletes that fired no trigger", self.added["audited_visits"] - set(accounted))
