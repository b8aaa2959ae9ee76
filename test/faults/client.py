"""A client that outlives faults, and what every workload has in common."""

from __future__ import annotations

import contextlib
import itertools
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import psycopg2

T = TypeVar("T")
Row = tuple[Any, ...]

ROLE = "regress_storm"
PATIENCE = 60  # seconds; anything that takes longer is stuck
LEVELS = ["READ COMMITTED"] * 3 + ["REPEATABLE READ", "SERIALIZABLE"]

# The errors after which a client may try again. Any other is a finding, unless its workload expects it.
TRANSIENT = {
    "40001": "serialization failures",
    "40P01": "deadlocks",
    "57014": "cancelled statements",
    "57P01": "lost connections",
    "57P02": "lost connections",
    "57P03": "lost connections",
}


class InterruptionError(Exception):
    """The work may or may not have committed."""


class RefusalError(Exception):
    """The server raised an error that no fault explains."""

    def __init__(self, sqlstate: str, message: str) -> None:
        super().__init__(f"{sqlstate} {message}")
        self.sqlstate = sqlstate


class Tally:
    """Counts that several threads add to."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.lock = threading.Lock()

    def add(self, what: str) -> None:
        with self.lock:
            self.counts[what] += 1

    def __str__(self) -> str:
        return ", ".join(f"{count:,} {what}" for what, count in sorted(self.counts.items()))


class Client:
    """One connection at a time, in autocommit mode; it connects again when it must."""

    def __init__(self, seed: str, user: str = ROLE, interruptions: Tally | None = None) -> None:
        self.random = random.Random(seed)
        self.user = user
        self.interruptions = interruptions or Tally()
        self.connection: Any = None

    def connect(self) -> None:
        deadline = time.monotonic() + PATIENCE
        while self.connection is None:
            try:
                self.connection = psycopg2.connect(user=self.user)
                self.connection.autocommit = True
            except psycopg2.OperationalError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.05)

    def close(self) -> None:
        if self.connection is not None:
            self.connection.close()
        self.connection = None

    def sql(self, query: str, *parameters: object) -> list[Row]:
        self.connect()
        self.connection.notices.clear()
        try:
            with self.connection.cursor() as cursor:
                cursor.execute(query, parameters or None)
                return list(cursor.fetchall()) if cursor.description else []
        except psycopg2.Error as error:
            if error.pgcode is None or self.connection.closed:  # libpq's own errors have no code
                self.close()
            if error.pgcode is not None and error.pgcode not in TRANSIENT:
                raise RefusalError(error.pgcode, f"{error.diag.message_primary}, in: {query[:200]}") from error
            self.interruptions.add(TRANSIENT.get(error.pgcode, "lost connections"))
            raise InterruptionError from error

    def one(self, query: str, *parameters: object) -> Any:
        ((value,),) = self.sql(query, *parameters)
        return value

    def column(self, query: str, *parameters: object) -> list[Any]:
        return [row[0] for row in self.sql(query, *parameters)]

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def dawdle(self) -> None:
        """Gives other clients, and faults, time to get in between."""
        if self.chance(0.5):
            time.sleep(self.random.random() * 0.03)

    @contextlib.contextmanager
    def transaction(self, level: str | None = None) -> Iterator[None]:
        try:
            self.sql(f"BEGIN ISOLATION LEVEL {level or self.random.choice(LEVELS)}")
            yield
            self.dawdle()
            self.sql("COMMIT")
        except (InterruptionError, RefusalError):
            # The rollback can be cancelled too.
            while self.connection is not None and self.connection.get_transaction_status() != 0:
                with contextlib.suppress(InterruptionError):
                    self.sql("ROLLBACK")
            raise

    def insist(self, work: Callable[[], T]) -> T:
        """Repeats the work until it is acknowledged."""
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            with contextlib.suppress(InterruptionError):
                return work()
        raise TimeoutError(f"no success in {PATIENCE} seconds")

    def deliver(self, work: Callable[[], object]) -> None:
        """Delivers as queues and schedulers do: mostly until acknowledged, sometimes twice, sometimes giving up."""
        if self.chance(0.2):
            work()
            return
        self.insist(work)
        if self.chance(0.2):
            self.insist(work)


class Workload:
    """One feature's share of the storm. It remembers what was acknowledged, and holds the database to that."""

    name: str
    weight = 1

    # For a control, which is written without idem: the finding that the checks must make.
    must_find: str | None = None

    def __init__(self) -> None:
        self.done = Tally()
        self.findings = Tally()
        self.examples: dict[str, str] = {}
        self.numbers = itertools.count(1)

    def set_up(self, client: Client) -> None:
        raise NotImplementedError

    def act(self, client: Client) -> None:
        """Does one piece of work. Several clients are in here at once."""
        raise NotImplementedError

    def watch(self, client: Client) -> None:
        """Checks what must hold at every moment."""

    def check(self, client: Client) -> None:
        """Checks what must hold once the storm is over."""
        raise NotImplementedError

    def forbid(self, finding: str, evidence: object) -> None:
        """Records a finding if there is any evidence."""
        if evidence:
            self.findings.add(finding)
            self.examples.setdefault(finding, str(evidence)[:600])

    def contended(self, client: Client) -> int:
        """A number that grows slowly, so that clients often have the same."""
        return next(self.numbers) // 3 + client.random.randrange(3)
