"""Finding everything that a job started.

Jobs stay in their launcher's process group, so that Ctrl-C, Ctrl-Z, the terminal and a kill of
the group reach them. A descendant is known instead by its parents, or, once it is orphaned, by
the hold's id in its environment or the hold's guard among its descriptors.
"""

from __future__ import annotations

import os
import time

from ..store import procs
from ..store.linux import signals
from .child import guard_fd


class Family:
    def __init__(self, leader: int | None, hold_id: str) -> None:
        self.hold_id = hold_id
        self.lock_line = b" %d %d\n" % ((int(hold_id.rpartition(".")[2], 16),) * 2)
        # Those alive at the last `refresh`, with their start times. The leader's pid is safe until it is reaped.
        self.members: dict[int, int | None] = {leader: None} if leader else {}

    def signal(self, number: int) -> None:
        """Stop all first, or a shell that saw its command die would start the next before its own signal came."""
        for each in (signals.SIGSTOP, number, signals.SIGCONT):
            for pid in self.members:
                try:
                    os.kill(pid, each)
                except (PermissionError, ProcessLookupError):
                    pass

    def end(self, grace: float) -> None:
        """TERM, and after the grace period KILL, until all are gone."""
        kill_at, warned = time.monotonic() + grace, False
        while True:
            try:
                refresh([self])
            except OSError:  # out of descriptors for now
                pass
            else:
                if not self.members:
                    return
                if time.monotonic() >= kill_at or not warned:
                    self.signal(signals.SIGKILL if time.monotonic() >= kill_at else signals.SIGTERM)
                    warned = True
            time.sleep(0.005)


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
        family: [
            pid for pid, started in family.members.items() if pid in stats and started in (None, stats[pid].started)
        ]
        for family in families
    }
    born = procs.Stat(os.getpid()).started
    for pid, stat in stats.items():
        if stat.started < born:
            continue
        for hold_id in by_hold.keys() & procs.holds_of(pid):
            found[by_hold[hold_id]].append(pid)
        if stat.subshell and stat.parent == os.getpid():  # a fork of ours has a guard only by accident
            continue
        for line in procs.read(pid, f"fdinfo/{guard_fd()}").splitlines(keepends=True):
            if line.startswith(b"lock:") and (family := by_lock.get(b" " + b" ".join(line.split(b" ")[-2:]))):
                found[family].append(pid)
    for family, pids in found.items():
        members: dict[int, int | None] = {}
        while pids:
            pid = pids.pop()
            # A keeper that the job happened to start serves others too.
            if pid not in members and b"fifopool-standby" not in procs.read(pid, "cmdline"):
                members[pid] = stats[pid].started
                pids += children.get(pid, ())
        family.members = members
