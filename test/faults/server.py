"""The faults, all aimed at the throwaway server that test/with-server describes in the environment."""

from __future__ import annotations

import os
import re
import shlex
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from client import PATIENCE, ROLE, Client, InterruptionError

# Clients in mid-work, and idem's own processes.
VICTIMS = f"""
    SELECT pid, backend_type LIKE 'idem%' FROM pg_stat_activity
    WHERE usename = '{ROLE}' AND state <> 'idle' AND (state = 'active' OR NOT {{only_active}})
       OR backend_type LIKE 'idem%'
    ORDER BY pid"""

# The storm sends no signal but 9 that leaves a line like these.
TROUBLE = re.compile(
    r"was terminated by signal (?!9:)|^TRAP: | PANIC: |: runtime error: "
    r"| WARNING: .*(leak|still active|not closed|you don't own|problem in alloc)"
)


def wait_until(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {PATIENCE} seconds for {what}")
        time.sleep(0.01)


def parent_of(pid: int) -> int | None:
    try:
        return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    except OSError:
        return None


class Server:
    """Each fault returns what it hit, or None if it found no victim."""

    def __init__(self, admin: Client) -> None:
        self.admin = admin
        self.log = Path(os.environ["IDEM_LOG"])
        self.pid_file = Path(os.environ["PGDATA"], "postmaster.pid")
        self.command = shlex.split(Path(os.environ["PGDATA"], "postmaster.opts").read_text())
        self.process: subprocess.Popen[bytes] | None = None

    def postmaster(self) -> int:
        return int(self.pid_file.read_text().split()[0])

    def pick(self, only_active: bool = False) -> tuple[int, str] | None:
        victims = self.admin.sql(VICTIMS.format(only_active=only_active))
        if not victims:
            return None
        pid, is_worker = self.admin.random.choice(victims)
        return pid, "workers" if is_worker else "backends"

    def cancel(self) -> str | None:
        victim = self.pick(only_active=True)
        return (
            f"{victim[1]} cancelled" if victim and self.admin.one("SELECT pg_cancel_backend(%s)", victim[0]) else None
        )

    def terminate(self) -> str | None:
        victim = self.pick()
        if victim and self.admin.one("SELECT pg_terminate_backend(%s)", victim[0]):
            return f"{victim[1]} terminated"
        return None

    def kill(self) -> str | None:
        """The postmaster answers by ending all the others, and recovers."""
        victim = self.pick()
        if not victim or parent_of(victim[0]) != self.postmaster():
            return None
        try:
            os.kill(victim[0], signal.SIGKILL)
            self.admin.sql("SELECT pg_sleep(2)")
        except ProcessLookupError:
            pass
        except InterruptionError:
            self.admin.connect()
            return f"{victim[1]} killed"
        return None  # it was leaving anyway

    def crash(self) -> str:
        """Stops without a checkpoint, and starts again."""
        self.stop(signal.SIGQUIT)
        command = [*os.environ["IDEM_AS_SERVER"].split(), "--pdeathsig", "QUIT", *self.command]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                command, cwd="/", stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        self.admin.connect()
        return "stops without a checkpoint"

    def stop(self, mode: signal.Signals = signal.SIGINT) -> None:
        self.admin.close()
        os.kill(self.postmaster(), mode)
        wait_until("the server to stop", lambda: not self.pid_file.exists())
        if self.process is not None:
            self.process.wait()

    def troubles(self) -> list[str]:
        """The lines of the log that show a crash or a leak."""
        with self.log.open(errors="replace") as log:
            return [line.strip() for line in log if TROUBLE.search(line)]
