"""What shell/fifopool.sh leaves to Python. Each action prints values for it to read, one on a line."""

from __future__ import annotations

import os
import sys

from ..client.client import Client
from ..core import books, records
from ..core.life import Life
from ..errors import BadValue, Cancelled, PoolError
from ..jobs.launch import check_variable
from ..store import linux, procs
from .shared import RunsJobs
from .terminal import say


def _make_session(life: Life, record: str) -> None:
    """The files by which `fifopool_wait` learns of jobs. They last as long as `record`."""
    path = f"{life.path}/shells/{record}"
    os.close(os.open(f"{path}.tally", os.O_RDONLY | os.O_CREAT, 0o600))
    try:
        os.mkfifo(f"{path}.busy", 0o600)
    except FileExistsError:
        pass


def _open(client: Client, pid: int) -> None:
    life = client.life
    if "\n" in life.path:
        raise BadValue(f"cannot use {life.path}: its name has a newline; set FIFOPOOL_DIR to another folder")
    record = records.add_member(life, pid)
    with open(f"{life.holds}/{record}", "rb") as file:
        try:
            linux.has_writer(file.fileno())
        except OSError:
            raise PoolError(
                f"cannot use {life.path}: it has no file leases; set FIFOPOOL_DIR to a local folder"
            ) from None
    _make_session(life, record)
    reference = client.member.reference
    if life.foreign:  # a path through /proc must be that of the shell, which knows its descriptor
        pipe, reference = client.given, "" if reference.startswith("/proc/") else reference
    else:
        pipe = f"{life.path}/pipe"
    say("\n".join((sys.executable, life.path, str(pipe), record, "1" if client.lender() else "", reference, ".")))


def _grant(client: Client, options: RunsJobs, pid: int, record: str) -> None:
    check_variable(options.slot_var)
    try:
        token = client.acquire_for_job(options.weight, client.lender(), None, lambda: not procs.alive(pid))
    except Cancelled:
        return
    slots = ",".join(map(str, token.slots)) if options.slot_var else "-"
    say(f"{slots}\n{token.pass_to(record)[procs.HOLDS_VARIABLE]}")


class ShellCommand(RunsJobs):
    usage = "shell-path"
    about = ""
    counts = range(2, 99)

    def main(self) -> int:
        action, pid, *rest = self.words
        if action == "open":
            if len(rest) > 1:
                raise BadValue("wrong number of arguments: the usage is `fifopool_open [-j LIMIT] [NAME]`")
            if (most := os.sysconf("SC_OPEN_MAX")) <= books.BASH_READS_ON:
                raise PoolError(f"cannot open a pool: `ulimit -n` is {most}, and the helper needs 256")
            _open(Client(rest[0] if rest else None, self.jobs), int(pid))
            return 0
        client = Client(rest[0])  # which also starts the keeper if it is missing, and fails if the pool is gone
        if action == "grant":
            _grant(client, self, int(pid), rest[1])
        elif action == "session":
            _make_session(client.life, rest[1])
        return 0


COMMANDS = {"_shell": ShellCommand}
