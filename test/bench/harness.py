"""Measures idem beside hand-written SQL, and fails if a goal is missed.

    make bench [BENCH="loads keys.once"] [ROWS=1000000] [ROUNDS=5] [SETTINGS="a=b"]

Every other file here is a group, and each of its functions named bench_* a benchmark, which
gets a new database with idem in it. BENCH takes groups, or prefixes of group.benchmark.

    from harness import Bench

    def bench_rerun(b: Bench) -> None:
        b.sql(f"CREATE TABLE src AS SELECT generate_series(1, {b.rows}) AS id; ...")
        r = b.compare(
            {"idem": "SELECT idem.replace_where('t', 'true', 'src')",
             "DELETE+INSERT": "DELETE FROM t; INSERT INTO t TABLE src"},
            before=["VACUUM t", "CHECKPOINT"],
            check=lambda: b.expect("rows", b.one("SELECT count(*) FROM t"), b.rows))
        b.faster("rerun", r["idem"], r["DELETE+INSERT"], goal=20)
        b.at_most("rerun, WAL", r["idem"].wal, 10_000, "B")

Work (a contender, `before` or `check`) is SQL, a list of work, a function of no arguments, or a
Pgbench. Connections are in autocommit mode; statements in one string share a transaction.
"""

from __future__ import annotations

import importlib
import os
import re
import statistics
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import psycopg2

DATABASE = "bench"


@dataclass
class Pgbench:
    """A pgbench script as a contender. Its `seconds` are those of one transaction: 1 / tps."""

    script: str
    clients: int = 1
    seconds: int = 2
    transactions: int | None = None  # for each client, instead of running for `seconds`
    options: Sequence[str] = ()


Work: TypeAlias = "str | Pgbench | Callable[[], object] | Sequence[Work]"


@dataclass
class Result:
    """A contender's medians over the rounds."""

    name: str
    seconds: float
    wal: int  # bytes
    memory: int  # peak private bytes of the backend, not of parallel workers; 0 for pgbench
    value: Any = None  # of the last round: SQL's first cell, a function's result, pgbench's count
    samples: list[float] = field(default_factory=list)


def amount(value: float, unit: str) -> str:
    """Formats seconds ("s") and bytes ("B") at a readable scale, and any other unit as it is."""
    scales = {"s": [(1, "s"), (1e-3, "ms"), (1e-6, "us")], "B": [(1e9, "GB"), (1e6, "MB"), (1e3, "kB")]}
    size, name = next(((s, n) for s, n in scales.get(unit, []) if abs(value) >= s), (1, unit))
    scaled = value / size
    digits = f"{scaled:,.0f}" if abs(scaled) >= 100 else f"{scaled:.3g}"
    return digits + name if name in ("x", "%", "") else f"{digits} {name}"


@contextmanager
def watch_memory(pid: int) -> Iterator[list[int]]:
    """Samples a process's private memory. The kernel's own peak would count shared buffers."""
    status = Path(f"/proc/{pid}/status")
    samples: list[int] = []
    done = threading.Event()

    def sample() -> None:
        found = re.search(r"RssAnon:\s+(\d+) kB", status.read_text())
        samples.append(int(found[1]) * 1024 if found else 0)

    def watch() -> None:
        while not done.wait(0.01):
            sample()

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield samples
    finally:
        done.set()
        watcher.join()
    sample()


class Bench:
    """One benchmark's database and verdicts."""

    def __init__(self) -> None:
        self.rows = int(os.environ.get("ROWS") or 1_000_000)
        self.rounds = int(os.environ.get("ROUNDS") or 5)
        self.met = 0
        self.missed: list[str] = []
        self.connections: list[Any] = []
        self.connection = self.connect()

    def connect(self) -> Any:
        """Opens another connection, which is closed when the benchmark ends."""
        connection = psycopg2.connect(dbname=DATABASE)
        connection.autocommit = True
        self.connections.append(connection)
        return connection

    def sql(self, query: str, params: Sequence[object] | None = None) -> list[tuple[Any, ...]]:
        """Runs SQL and returns the last statement's rows."""
        with self.connection.cursor() as cursor:
            cursor.execute(query, params)
            return list(cursor) if cursor.description else []

    def one(self, query: str, params: Sequence[object] | None = None) -> Any:
        """Runs SQL and returns the first cell, or None."""
        rows = self.sql(query, params)
        return rows[0][0] if rows and rows[0] else None

    def pgbench(self, job: Pgbench) -> tuple[float, int]:
        """Runs pgbench with prepared statements; returns its tps and count of transactions."""
        length = f"--transactions={job.transactions}" if job.transactions else f"--time={job.seconds}"
        threads = min(job.clients, os.cpu_count() or 1)
        command = ["pgbench", "-n", "-Mprepared", "-f-", f"-c{job.clients}", f"-j{threads}", length]
        done = subprocess.run(
            [*command, *job.options, DATABASE], input=job.script, capture_output=True, text=True, check=False
        )
        tps = re.search(r"^tps = ([\d.]+)", done.stdout, re.MULTILINE)
        count = re.search(r"actually processed: (\d+)", done.stdout)
        if done.returncode or not tps or not count:
            raise RuntimeError(f"pgbench failed: {done.stderr}")
        return float(tps[1]), int(count[1])

    def do(self, work: Work) -> Any:
        """Does work without measuring it, and returns its value."""
        if isinstance(work, str):
            return self.one(work)
        if isinstance(work, Pgbench):
            return self.pgbench(work)[1]
        if callable(work):
            return work()
        values = [self.do(step) for step in work]
        return values[-1] if values else None

    def measure(self, work: Work, name: str = "") -> Result:
        """Does work once, and measures it."""
        lsn = self.one("SELECT pg_current_wal_insert_lsn()")
        if isinstance(work, Pgbench):
            tps, value = self.pgbench(work)
            seconds, memory = 1 / tps, [0]
        else:
            with watch_memory(self.connection.get_backend_pid()) as memory:
                start = time.perf_counter()
                value = self.do(work)
                seconds = time.perf_counter() - start
        wal = int(self.one("SELECT pg_current_wal_insert_lsn() - %s", [lsn]))
        return Result(name, seconds, wal, max(memory), value, [seconds])

    def compare(
        self, contenders: Mapping[str, Work], before: Work = (), check: Work = (), rounds: int | None = None
    ) -> dict[str, Result]:
        """Runs the contenders in turn, round after round, and prints and returns their medians.

        `before` precedes and `check` follows every run, untimed. Each contender keeps a new
        connection of its own, which sql() and one() use during its turn, so that its memory is
        its own: put SET into the work itself or use ALTER DATABASE. `before` and `check` use the
        benchmark's main connection. The order rotates, so that no one always goes first.
        """
        names = list(contenders)
        main_connection = self.connection
        connections = {name: self.connect() for name in names}
        runs: dict[str, list[Result]] = {name: [] for name in names}
        for number in range(rounds or self.rounds):
            first = number % len(names)
            for name in names[first:] + names[:first]:
                self.do(before)
                self.connection = connections[name]
                try:
                    runs[name].append(self.measure(contenders[name], name))
                finally:
                    self.connection = main_connection
                self.do(check)
        for connection in connections.values():
            connection.close()
        return {name: self._summarize(runs[name]) for name in names}

    @staticmethod
    def _summarize(runs: list[Result]) -> Result:
        samples = [run.seconds for run in runs]
        wal = statistics.median_low(run.wal for run in runs)
        memory = max(run.memory for run in runs)
        result = Result(runs[0].name, statistics.median(samples), wal, memory, runs[-1].value, samples)
        spread = f"({amount(min(samples), 's')} to {amount(max(samples), 's')})"
        print(
            f"    {result.name:<32} {amount(result.seconds, 's'):>9} {spread:<22}"
            f" WAL {amount(wal, 'B'):>8}" + (f"  memory {amount(memory, 'B'):>8}" if memory else "")
        )
        return result

    def faster(self, label: str, ours: Result, theirs: Result, goal: float) -> None:
        """Goal: `ours` is at least `goal` times as fast as `theirs`."""
        self.at_least(f"{label}, speed over {theirs.name}", theirs.seconds / ours.seconds, goal, "x")

    def at_least(self, label: str, value: float, goal: float, unit: str = "") -> None:
        """Goal: a figure reaches `goal`."""
        self._verdict(label, value >= goal, f"{amount(value, unit)}, goal at least {amount(goal, unit)}")

    def at_most(self, label: str, value: float, goal: float, unit: str = "") -> None:
        """Goal: a figure stays within `goal`."""
        self._verdict(label, value <= goal, f"{amount(value, unit)}, goal at most {amount(goal, unit)}")

    def note(self, label: str, value: float, unit: str = "") -> None:
        """Prints a figure that has no goal."""
        print(f"         {label}: {amount(value, unit)}")

    def expect(self, label: str, actual: object, expected: object) -> None:
        """Ends the benchmark unless an outcome is right: a wrong result has no speed."""
        if actual != expected:
            raise AssertionError(f"{label}: expected {expected!r}, got {actual!r}")

    def _verdict(self, label: str, met: bool, figures: str) -> None:
        print(f"  {'ok    ' if met else 'MISSED'} {label}: {figures}")
        if met:
            self.met += 1
        else:
            self.missed.append(f"{label}: {figures}")


def discover(wanted: Sequence[str]) -> dict[str, Callable[[Bench], None]]:
    """Finds the benchmarks that the prefixes select, or all of them."""
    found = {}
    for path in sorted(Path(__file__).parent.glob("[!_]*.py")):
        if path.stem != "harness" and (not wanted or path.stem in {name.split(".")[0] for name in wanted}):
            for name, function in vars(importlib.import_module(path.stem)).items():
                if name.startswith("bench_"):
                    found[f"{path.stem}.{name.removeprefix('bench_')}"] = function
    for prefix in wanted or [""]:
        if not any(name.startswith(prefix) for name in found):
            sys.exit(f"no benchmark matches {prefix!r}")
    return {name: function for name, function in found.items() if name.startswith(tuple(wanted) or "")}


def main() -> None:
    met = 0
    missed: list[str] = []
    benchmarks = discover(sys.argv[1:])
    for name, function in benchmarks.items():
        print(name)
        with closing(psycopg2.connect()) as admin:
            admin.autocommit = True
            admin.cursor().execute(f"DROP DATABASE IF EXISTS {DATABASE} WITH (FORCE)")
            admin.cursor().execute(f"CREATE DATABASE {DATABASE}")
        bench = Bench()
        try:
            bench.sql("CREATE EXTENSION idem")
            function(bench)
        except (AssertionError, RuntimeError, psycopg2.Error) as error:
            traceback.print_exc()
            bench.missed.append(f"failed: {str(error).strip()}")
        finally:
            for connection in bench.connections:
                connection.close()
        met += bench.met
        missed += [f"{name}: {goal}" for goal in bench.missed]
    print("", *missed, f"{met} goals met, {len(missed)} missed", sep="\n")
    sys.exit(1 if missed else 0)
