"""The one way to stop a job: TERM to all that it started, and KILL to what outlasts the grace period.

Jobs stay in their launcher's process group, so that Ctrl-C, Ctrl-Z, the terminal and a kill of the group
reach them. A descendant is known instead by its parents, or, once it is orphaned, by the hold's traces.
"""

from __future__ import annotations

import os
import time

from ..store import procs, traces
from ..store.linux import signals
from ..store.procs import Process
from ..store.traces import Trace

GRACE_SECONDS = 2.0


class Family:
    """`leaders` belong to it whatever they show. `spared` is the launcher, which may have the job's ticket."""

    def __init__(self, leaders: list[int], trace: Trace, grace: float = GRACE_SECONDS, spared: int = 0) -> None:
        self.trace, self.kill_at, self._spared = trace, time.monotonic() + grace, spared
        self.members = {pid: Process(pid) for pid in leaders}
        self._warned = False

    def _renew(self, children: dict[int, list[Process]]) -> None:
        found = [
            each for each in self.members.values() if each.still_runs() or (not each.state and procs.alive(each.pid))
        ]
        own = os.getpid()  # a fork of ours has the ticket only by accident
        found += [each for each in self.trace.found.values() if not (each.forked and each.parent == own)]
        self.members = {}
        while found:
            process = found.pop()
            # A keeper that the job happened to start serves others too.
            if (
                process.pid not in self.members
                and process.pid != self._spared
                and b"fifopool-standby" not in procs.read(process.pid, "cmdline")
            ):
                self.members[process.pid] = process
                found += children.get(process.pid, ())

    def _signal(self, number: int) -> None:
        """Stop all first, or a shell that saw its command die would start the next before its own signal came."""
        for each in (signals.SIGSTOP, number, signals.SIGCONT):
            for pid in self.members:
                try:
                    os.kill(pid, each)
                except (PermissionError, ProcessLookupError):
                    pass

    def end(self) -> None:
        """Return when all are gone."""
        while press([self]) is False or self.members:
            time.sleep(0.005)


def press(families: list[Family]) -> bool:
    """Bring `members` up to date with one search for all, and send what is due. False if descriptors are short."""
    try:
        children: dict[int, list[Process]] = {}
        for process in traces.finish(traces.search([family.trace for family in families])):
            children.setdefault(process.parent, []).append(process)
        for family in families:
            family._renew(children)
    except OSError:
        return False
    for family in families:
        if time.monotonic() >= family.kill_at:
            family._signal(signals.SIGKILL)
        elif not family._warned:
            family._signal(signals.SIGTERM)
        family._warned = True
    return True
