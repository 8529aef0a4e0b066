"""`--tmux`: each job in a window of its own.

A window is a child of the tmux server, not of the runner. So the runner's job is a stand-in that
opens the window and reports its status, and the window runs `fifopool run`. That borrows the
stand-in's token, or waits for one of its own if the stand-in has been killed.
"""

from __future__ import annotations

import marshal
import os
import re
import select
import subprocess
import sys

from ... import MAIN
from ...errors import PoolError
from ...store import linux

_SELF = [sys.executable, "-IS", MAIN]
_WINDOW_OWN = (b"TERM", b"TMUX", b"TMUX_PANE")


def _tmux(*arguments: str) -> str:
    try:
        done = subprocess.run(["tmux", *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    except FileNotFoundError:
        raise PoolError("cannot use --tmux: tmux is not installed") from None
    if done.returncode:
        raise PoolError(f"cannot use --tmux: tmux says {done.stderr.strip()!r}")
    return done.stdout


class Session:
    def __init__(self) -> None:
        self.name = f"fifopool-{os.getpid()}"
        # The first window keeps the session in being between jobs, for as long as the runner lives.
        keep = 'echo "Each job of fifopool map has a window here."; while kill -0 "$0" 2>&-; do sleep 1; done'
        first = ["-n", "fifopool", "-P", "-F", "#{window_id}", "sh", "-c", keep, str(os.getpid())]
        # In the same call, or a user's `destroy-unattached on` would end the session as the call returns.
        last = [";", "set-option", "-t", f"={self.name}:", "destroy-unattached", "off"]
        self._first = _tmux("new-session", "-d", "-s", self.name, *first, *last).strip()

    def wrap(self, argv: list[bytes], line: bytes, weight: int | str) -> list[bytes]:
        title = re.sub(r"[^\w./=+-]+", "_", line.decode(errors="replace"))[-30:]  # tmux would expand #(...)
        return [*map(os.fsencode, [*_SELF, "_window", "open", self.name, title, str(weight)]), *argv]

    def close(self) -> None:
        try:
            _tmux("kill-window", "-t", self._first)
        except PoolError:  # the user has closed it
            pass


def _open_window(session: str, title: str, weight: str, *argv: str) -> int:
    # The job goes through a file, as tmux would read some arguments as commands of its own.
    job = linux.memfd()
    linux.write_all(job, marshal.dumps((os.getcwd(), dict(os.environb), weight, argv)))
    status, report = os.pipe()
    paths = [f"/proc/{os.getpid()}/fd/{fd}" for fd in (job, report)]
    options = ["-d", "-t", f"={session}:", "-n", title, "-P", "-F", "#{pane_pid}"]
    pid = int(_tmux("new-window", *options, "--", *_SELF, "_window", "load", *paths))
    try:
        select.select([status, linux.pidfd(pid)], [], [])
    except ProcessLookupError:
        pass
    os.close(report)
    return int(os.read(status, 16) or 129)  # a window that was closed hung up on its job


def main(arguments: list[str]) -> int:
    step, *rest = arguments
    if step == "open":
        return _open_window(*rest)
    if step == "load":  # a new process, since a timeout finds a job by the environment that it started with
        with open(rest[0], "rb") as file:
            folder, env, weight, argv = marshal.load(file)
        os.chdir(folder)
        os.set_inheritable(report := os.open(rest[1], os.O_WRONLY), True)
        env.update((name, os.environb[name]) for name in _WINDOW_OWN if name in os.environb)
        os.execve(sys.executable, [*_SELF, "_window", "run", str(report), "--weight", weight, "--", *argv], env)
    from ..run import RunCommand

    os.set_inheritable(int(rest[0]), False)
    status = RunCommand(rest[1:]).main()
    os.write(int(rest[0]), b"%d" % status)
    return status
