"""`create`, `resize`, `set` and `remove`."""

from __future__ import annotations

import time

from ..client import control, groups, nesting
from ..errors import BadValue, NoSuchPool
from ..store import procs, rows, scripts
from ..store.places import Place
from .options import Command, flag, optional
from .shared import Limited, limit


class CreateCommand(Limited):
    usage = "create [-j LIMIT] [SETTINGS] [--group GROUP] NAME"
    about = """
Make a pool that lasts until `fifopool remove`, through reboots too, so that its users need not know its limit.
It is yours alone, unless it is made for a group. -j 0 creates it paused.

examples:
  fifopool create -j 4 db
  sudo fifopool create --group lab --slots 2,3,5 gpus
  fifopool create -j 20 --rate 10/s api
"""
    counts = range(1, 2)

    group = optional("--group GROUP", "share it with every member of this group", str)

    def main(self) -> int:
        control.create(self.words[0], self.terms(), self.group)
        return 0


class ResizeCommand(Command):
    usage = "resize NAME LIMIT [--wait]"
    about = """
Change a pool's limit. Shrinking ends no job, and 0 pauses the pool until it is resized again.

examples:
  fifopool resize db 0 --wait     # drain it for maintenance
  fifopool resize db 4
"""
    counts = range(2, 3)

    wait = flag("--wait", "return only once no more than LIMIT tokens are held")

    def main(self) -> int:
        try:
            new = limit(self.words[1])
        except ValueError as why:
            raise BadValue(f"bad limit {self.words[1]!r}: {why}") from None
        connection = control.connect(self.words[0])
        around = nesting.lender(connection.folder.id, None).holds
        if self.wait and any(row.id in around and row.weight > new for row in rows.read_all(connection.folder)):
            raise BadValue(f"cannot wait for {connection.folder.label} to drain: this runs inside one of its jobs")
        control.resize(connection, new)
        while self.wait and connection.state.minted + connection.state.carried > new:
            if connection.state.limit > new:
                raise BadValue(f"cannot wait for {connection.folder.label}: it was resized to {connection.state.limit}")
            connection.check()
            time.sleep(0.02)
        return 0


class SetCommand(Limited):
    usage = "set NAME [-j LIMIT] SETTINGS..."
    about = """
Change a pool's settings while it is in use. The value none clears one.

examples:
  fifopool set api --rate 5/s
  fifopool set gpus --slots 2,3 --memfree none
"""
    counts = range(1, 2)

    def main(self) -> int:
        if not self.changes():
            raise BadValue("nothing to set: give --slots, --rate, --memfree, --load or -j")
        self.terms()
        control.change(control.connect(self.words[0]), self.changes())
        return 0


class RemoveCommand(Command):
    usage = "remove [--force] NAME"
    about = """
End a pool, and delete its settings and history.

examples:
  fifopool remove gpus
"""
    counts = range(1, 2)

    force = flag("-f, --force", "even if it is in use: running jobs go on, and waiting ones fail")

    def main(self) -> int:
        name = self.words[0]
        try:
            connection = control.connect(name)
        except NoSuchPool:
            if "/" not in name and groups.free_name(Place.named(name)):  # a member has removed the pool itself
                return 0
            raise

        def in_use() -> bool:
            caller, folder = procs.calling_script(), connection.folder
            connection.call("sync")
            asked = any(
                link.pid != caller and link.script_lives() and procs.is_shell(link.pid)
                for link in scripts.links(folder)
            )
            return bool(asked or rows.read_all(folder) or control.census(connection, apart_from=caller).processes)

        control.remove(connection, None if self.force else in_use)
        return 0


COMMANDS = {"create": CreateCommand, "resize": ResizeCommand, "set": SetCommand, "remove": RemoveCommand}
