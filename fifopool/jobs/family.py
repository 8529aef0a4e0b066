"""Finding everything that a job started.

Jobs stay in their launcher's process group, so that Ctrl-C, Ctrl-Z, the terminal and a kill of
the group reach them. A descendant is known instead by its parents, or, once it is orphaned, by
the hold's id in its environment or the hold's guard among its descriptors.
"""

from __future__ import annotations

import os

from ..core import procs
from .child import guard_fd


class Family:
    def __init__(self, leader: int, hold_id: str) -> None:
        self.hold_id = hold_id
        self.lock_line = b" %d %d\n" % ((int(hold_id.rpartition(".")[2], 16),) * 2)
        self.members = {leader: procs.Stat(leader).started}  # those alive at the last `refresh`

    def signal(self, *numbers: int) -> None:
        for pid in self.members:
            try:
                for number in numbers:
                    os.kill(pid, number)
            except (PermissionError, ProcessLookupError):
                pass


def refresh(families: list[Family]) -> None:
    """Bring `members` up to date, with one pass over /proc for all."""
    stats = {pid: stat for pid in procs.pids() if (stat := procs.Stat(pid)).state and not stat.ended}
    stats.pop(os.getpid(), None)
    children: dict[int, list[int]] = {}
    for pid, stat in stats.items():
        children.setdefault(stat.parent, []).append(pid)
    by_hold = {family.hold_id: family for family in families}
    by_lock = {family.lock_line: family for family in families}
    found = {
        family: [pid for pid, started in family.members.items() if pid in stats and stats[pid].started == started]
        for family in families
    }
    born = procs.Stat(os.getpid()).started
    for pid, stat in stats.items():
        # Our other children can have the guard for an instant, between their fork and their exec.
        if stat.started < born or stat.parent == os.getpid():
            continue
        for hold_id in by_hold.keys() & procs.holds_of(pid):
            found[by_hold[hold_id]].append(pid)
        for line in procs.read(pid, f"fdinfo/{guard_fd()}").splitlines(keepends=True):
            if line.startswith(b"lock:") and (family := by_lock.get(b" " + b" ".join(line.split(b" ")[-2:]))):
                found[family].append(pid)
    for family, pids in found.items():
        members: dict[int, int] = {}
        while pids:
            pid = pids.pop()
            # A keeper that the job happened to start serves others too.
            if pid not in members and b"fifopool-standby" not in procs.read(pid, "cmdline"):
                members[pid] = stats[pid].started
                pids += children.get(pid, ())
        family.members = members
