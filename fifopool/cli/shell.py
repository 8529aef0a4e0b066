"""The commands for shell scripts, and what shell/fifopool.sh leaves to Python."""

from __future__ import annotations

import os
import select
import sys
import time

from ..client import nesting, registry
from ..client.client import Client
from ..errors import BadValue, PoolError
from ..store import folder as folders
from ..store import linux, places, procs, traces
from ..store.directory import Directory
from ..store.settings import Terms
from .options import Command
from .shared import Limited
from .terminal import say

_HIGHEST_FD = 254  # that the helper uses
_HAND_OVER_SECONDS = 60


class PathCommand(Limited):
    usage = "path [-j LIMIT] NAME"
    about = """
Print the path of a pool's pipe, for a classic script. The pool lasts at least as long as the calling script.
A pool with a rate, memfree or load is refused, as such a script could not obey them.

examples:
  exec 9<>"$(fifopool path -j 4 db)" || exit
  read -r _ <&9 || exit; { work; echo >&9; } &
"""
    counts = range(1, 2)

    def main(self) -> int:
        from ..jobs import classic

        client, script = Client(self.words[0], self.terms()), procs.calling_script()
        if client.connection.folder.foreign:
            say(self.words[0])
        else:
            say(classic.bridge(client, script) if classic.needs_bridge(client) else classic.link(client, script))
        return 0


class ShellPathCommand(Command):
    usage = "shell-path"
    about = """
Print the path of the bash helper.

examples:
  source "$(fifopool shell-path)"
  fifopool_open -j 4 db || exit
  for table in users orders; do fifopool_spawn dump "$table"; done
  fifopool_wait
"""
    counts = range(1)

    def main(self) -> int:
        package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
        for folder in (package, os.path.dirname(package)):  # installed, or a checkout
            if os.path.exists(path := f"{folder}/shell/fifopool.sh"):
                say(path)
                return 0
        raise PoolError(f"cannot find the shell helper: {package}/shell is missing; install fifopool again")


class OpenCommand(Limited):
    """Bash follows links when it opens a file, so we open what it needs, and it takes them from /proc/PID/fd."""

    usage = "_open [-j LIMIT] [SETTINGS] [NAME]"
    about = "The work of fifopool_open.\n\nexamples:"
    counts = range(1 << 20)

    def __init__(self, arguments: list[str]) -> None:
        super().__init__(arguments)
        if self.help or len(self.words) > 1:  # the helper would take a page of help for our answer
            raise BadValue("the usage is `fifopool_open [-j LIMIT] [SETTINGS] [NAME]`")

    def main(self) -> int:
        if (most := os.sysconf("SC_OPEN_MAX")) <= _HIGHEST_FD:
            raise PoolError(f"cannot open a pool: `ulimit -n` is {most}, and the helper needs 256")
        client = Client(self.words[0] if self.words else None, self.terms())
        connection, folder, lender = client.connection, client.connection.folder, client.lender()
        if "\n" in folder.path:
            raise BadValue(f"cannot use {folder.path}: its name has a newline; set FIFOPOOL_DIR to another folder")
        done, tell_done = os.pipe()
        fds = (
            *connection.descriptors(),
            folder.open_fifo(folders.STOCK, os.O_RDONLY),
            linux.memfd(),
            os.pipe()[0],
            tell_done,
        )
        lines = (
            sys.executable,
            folder.path,
            "" if client.reference.startswith("/proc/") else client.reference,
            self._scratch(folder) if folder.shared else folder.path,
            f"group={os.getpgrp()} uid={os.geteuid()} ns={connection.namespace}",
            ",".join(lender.holds + nesting.outer_marks()),
            str(lender.priority),
            "group" if folder.shared else "" if connection.keeper_sees_us() else "unseen",
        )
        if os.fork() == 0:  # bash reads our output to its end, so another process has to keep the descriptors
            say("\n".join((*lines, os.path.realpath("/proc/self") + "/fd", " ".join(map(str, fds)))))
            for fd in range(3):
                os.close(fd)
            poll = select.poll()
            poll.register(done, select.POLLIN)
            poll.poll(_HAND_OVER_SECONDS * 1000)
        return 0

    @staticmethod
    def _scratch(folder: Directory) -> str:
        """A private folder for the files of jobs that spawn jobs, rid of those that killed ones have left."""
        path = places.own_folder(f"{places.scratch()}/@shells", create=True)
        with Directory(path) as scratch:
            for name in scratch.names():
                try:
                    old = time.time() - os.lstat(f"{path}/{name}").st_mtime > 86400
                except FileNotFoundError:
                    continue
                if old and not scratch.has_reader(name.partition(".")[0] + ".busy"):
                    scratch.remove(name)
        return path


class CheckCommand(Command):
    usage = "_check PIPE"
    about = "Return once the pool's keeper runs, or say why it cannot.\n\nexamples:"
    counts = range(1, 2)

    def main(self) -> int:
        connection = registry.join(self.words[0], Terms())
        connection.call("sync")
        connection.check()
        return 0


class BridgeCommand(Command):
    usage = "_bridge POOL PID"
    about = "The work of Pool.path, where that needs a bridge.\n\nexamples:"
    counts = range(2, 3)

    def main(self) -> int:
        from ..jobs import classic

        say(classic.bridge(Client(self.words[0], Terms()), int(self.words[1])))
        return 0


class OutlastCommand(Command):
    usage = "_outlast HOLD SINCE"
    about = "Keep an inherited ticket open until all that its killed job started has ended.\n\nexamples:"
    counts = range(2, 3)

    def main(self) -> int:
        trace = traces.Trace({self.words[0]}, float(self.words[1]))
        while True:
            traces.finish(traces.search([trace]))
            if not trace.found:
                return 0
            for process in trace.found.values():
                while process.still_runs():
                    time.sleep(0.05)


COMMANDS = {
    "path": PathCommand,
    "shell-path": ShellPathCommand,
    "_open": OpenCommand,
    "_check": CheckCommand,
    "_bridge": BridgeCommand,
    "_outlast": OutlastCommand,
}
