"""Letting make, ninja and cargo draw on a pool, through a bridge."""

from __future__ import annotations

import fcntl
import os
import re
import subprocess
import time

from ..client.client import Client
from ..client.request import Wish
from ..client.token import JobToken
from ..errors import BadValue, PoolError
from ..store import procs
from ..store.folder import PIPE
from .bridge import Bridge, make_folder, remove_folder

_START_SECONDS = 0.3  # ninja first looks as it starts, before we can know that it is there
_LOOK_SECONDS = 0.03
_TOOLS = ("make", "gmake", "ninja", "cmake")
_JOBS_OPTION = re.compile(r"-[bBdeikLmnpqrRsStvw]*j[0-9]*|--jobs(=.*)?|--parallel(=.*)?")


def check_command(words: list[str]) -> None:
    """Refuse a build that would not keep to the limit. The words may include a shell line."""
    tool = ""
    for word in re.findall(r"[;&|]|[^\s;&|()]+", " ".join(words)):
        if word in (";", "&", "|"):
            tool = ""
        elif not tool and os.path.basename(word) in _TOOLS:
            tool = word
            if word.endswith("ninja") and (version := _ninja_version(word)) < (1, 13):
                raise BadValue(
                    f"cannot use --jobserver: ninja {version[0]}.{version[1]} ignores it; install ninja 1.13, "
                    "or write --weight N -- ninja -j N"
                )
        elif tool and word != "-j1" and _JOBS_OPTION.fullmatch(word):
            raise BadValue(f"cannot use --jobserver: with {word}, {tool} would ignore the pool; leave {word} out")


def _ninja_version(program: str) -> tuple[int, ...]:
    """One that cannot be asked passes for new: starting it will show what is wrong."""
    try:
        said = subprocess.run([program, "--version"], stdin=subprocess.DEVNULL, capture_output=True).stdout
    except OSError:
        said = b""
    found = re.match(rb"(\d+)\.(\d+)", said)
    return tuple(map(int, found.groups())) if found else (1, 13)


def _runs_ninja(pid: int) -> bool:
    if procs.read(pid, "comm").startswith(b"ninja"):
        return True
    children = b" ".join(procs.read(pid, f"task/{task}/children") for task in _tasks(pid))
    return any(_runs_ninja(int(child)) for child in children.split())


def _tasks(pid: int) -> list[str]:
    try:
        return os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []


class Jobserver:
    """ninja looks for tokens only when one of its jobs ends, so while it runs, free ones are parked in the bridge."""

    def __init__(self, client: Client, token: JobToken, wish: Wish) -> None:
        self._client, self._pid = client, 0
        self._folder = make_folder(token.id)
        self._path = f"{self._folder}/{PIPE}"
        bridge = os.open(self._path, os.O_RDWR | os.O_NONBLOCK)
        read_end = os.open(self._path, os.O_RDWR)
        # make gives tokens back through a pipe apart, or it would take them again ahead of the pool's waiters.
        returns, write_end = os.pipe()
        os.set_blocking(returns, False)
        # make closes its pair for most recipes, so cargo has its own. The last one spares the build a SIGPIPE.
        self._theirs = [fcntl.fcntl(fd, fcntl.F_DUPFD, 10) for fd in (read_end, write_end) * 2 + (returns,)]
        self._reclaimed, self._ours = (bridge, returns), (bridge, read_end, returns, write_end)
        more = Wish(wish.lender, 1, wish.priority)
        more.command = wish.command
        Bridge.tie(more, token.id, 0)
        self._bridge = Bridge(client, more, bridge, b"+", token.weight - 1, returns)  # each tool runs one job unasked
        self._bridge.credit, self._bridge.parks = self._bridge.own, True
        self._bridge.fill()
        self._look_at = time.monotonic() + _START_SECONDS

    def set_flags(self, env: dict[bytes, bytes]) -> None:
        """make 4.3 understands only descriptors, and ninja only a path.

        So the path comes last, inside a comment that make passes on to every recipe.
        """
        flags, dashes, variables = (" " + os.fsdecode(env.get(b"MAKEFLAGS", b""))).partition(" -- ")
        flags = re.sub(r" (-j|--jobs)( +[0-9]+\b|\S*)| --eval=#\\ (?=--jobs)\S*", "", flags)
        make, cargo = ("{},{}".format(*self._theirs[at : at + 2]) for at in (0, 2))
        ours = (
            f"-j{max(2, self._client.limit or 0)} --jobserver-auth={make} --eval=#\\ --jobserver-auth=fifo:{self._path}"
        )
        env[b"MAKEFLAGS"] = os.fsencode(f"{flags} {ours}{dashes}{variables}".strip())
        env[b"CARGO_MAKEFLAGS"] = f"-j --jobserver-fds={cargo} --jobserver-auth={cargo}".encode()
        env.pop(b"MFLAGS", None)

    def serve(self, pid: int, ended: int) -> None:
        """`ended` is readable once the build is over."""
        self._pid = pid
        self._bridge.wake_on(ended)

    def step(self) -> bool:
        """False once the pool is gone. The build then goes on with what it has."""
        if time.monotonic() > self._look_at:
            self._look_at, self._bridge.parks = time.monotonic() + _LOOK_SECONDS, _runs_ninja(self._pid)
        try:
            self._bridge.step(_LOOK_SECONDS)
        except PoolError:
            return False
        return True

    def close(self, succeeded: bool) -> bool:
        """Says whether jobs of the build may still be running, on tokens that it did not give back."""
        for fd in self._reclaimed:
            self._bridge.reclaim(fd)
        unfinished = bool(self._bridge.holds) and not succeeded
        self._bridge.close(all_returned=succeeded)
        remove_folder(self._folder)
        for fd in (*self._ours, *self._theirs):
            os.close(fd)
        return unfinished
