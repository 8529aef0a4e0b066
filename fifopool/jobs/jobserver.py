"""Letting make, ninja and cargo draw on a pool.

They cannot read the pool's pipe: make writes back '+', and none of them returns tokens when it
is killed. So they get a pipe of their own, the bridge. For each byte that is in the bridge or
with the build, the relay holds one of the pool's tokens.
"""

from __future__ import annotations

import fcntl
import os
import re
import select
import threading
import time

from ..client.client import Client
from ..client.token import JobToken
from ..errors import Cancelled, PoolError
from ..store import linux, pipe, procs

_OFFER_SECONDS = 0.004  # make and cargo wait on the bridge when they want a token, so they take it at once
_REST_SECONDS = 0.03  # between offers that nobody takes
_START_SECONDS = 0.3  # ninja first looks as it starts, before we can know that it is there


def _runs_ninja(pid: int) -> bool:
    if procs.read(pid, "comm").startswith(b"ninja"):
        return True
    return any(_runs_ninja(int(child)) for child in procs.read(pid, f"task/{pid}/children").split())


class Jobserver:
    def __init__(self, client: Client, token: JobToken, weight: int) -> None:
        self._client = client
        self._tokens: list[JobToken] = []
        self._mutex = threading.Lock()
        self._done = False
        self._pid = 0
        self._returned = threading.Event()
        self.guard = token.guard(wakes_keeper=True)
        # The keeper deletes it after a kill, as it is named for our ledger. But make allows no spaces in the path.
        self._path = f"{client.life.path}/shells/{token.id}.bridge"
        if not re.fullmatch(r"[\w./@+-]+", self._path):
            self._path = f"/tmp/fifopool-bridge-{os.urandom(8).hex()}"
        os.mkfifo(self._path, 0o600)
        self._bridge = os.open(self._path, os.O_RDWR | os.O_NONBLOCK)
        fcntl.fcntl(self._bridge, fcntl.F_SETPIPE_SZ, 4096)  # one buffer, so writable means empty
        # make gives tokens back through a pipe apart, or it would take them again ahead of the pool's waiters.
        self._returns, write_end = os.pipe()
        read_end = os.open(self._path, os.O_RDWR)
        os.set_blocking(self._returns, False)
        # With a reader of its own, the build does not die of SIGPIPE if we are killed.
        self._theirs = [fcntl.fcntl(fd, fcntl.F_DUPFD, 10) for fd in (read_end, write_end, self._returns)]
        os.close(read_end)
        os.close(write_end)
        self._bell = linux.Bell()
        self._threads = [threading.Thread(target=work, daemon=True) for work in (self._offer, self._collect)]
        os.write(self._bridge, b"+" * (weight - 1))  # each tool runs one job without asking
        self._lend_free()

    def set_flags(self, env: dict[bytes, bytes]) -> None:
        """make 4.3 understands only descriptors, and ninja only a path. make takes what follows `--` for variables."""
        flags, _, variables = (b" " + env.get(b"MAKEFLAGS", b"")).partition(b" -- ")
        kept = [word for word in flags.split() if not word.startswith((b"-j", b"--jobs"))]
        ours = f"-j{max(2, self._client.limit or 0)} --jobserver-auth={self._theirs[0]},{self._theirs[1]} --"
        words = [*kept, ours.encode(), variables, b"--jobserver-auth=fifo:" + self._path.encode()]
        env[b"MAKEFLAGS"] = b" ".join(word for word in words if word)
        for name in (b"CARGO_MAKEFLAGS", b"MFLAGS"):
            env.pop(name, None)

    def serve(self, pid: int) -> None:
        self._pid = pid
        for token in self._tokens:
            token.note_pid(pid)
        for thread in self._threads:
            thread.start()

    def _lend(self, timeout: float | None) -> bool:
        try:
            token = self._client.acquire_for_job(1, None, timeout, lambda: self._done)
        except (TimeoutError, Cancelled):
            return False
        token.guard(self.guard)
        token.note_pid(self._pid)
        with self._mutex:
            self._tokens.append(token)
        os.write(self._bridge, b"+")
        return True

    def _lend_free(self) -> None:
        while pipe.count(self._bridge) < 256 and self._lend(0):
            pass

    def _reclaim(self, fd: int, most: int) -> int:
        """Give the pool a token for each byte that `fd` has. The job's own weight stays with the build."""
        try:
            count = len(os.read(fd, most))
        except BlockingIOError:
            return 0
        for _ in range(count):
            with self._mutex:
                token = self._tokens.pop() if self._tokens else None
            if token:
                token.unguard(self.guard)
                token.release()
            else:
                os.write(self._bridge, b"+")
        return count

    def _collect(self) -> None:
        poll = select.poll()
        for fd in (self._returns, self._bell.fd):
            poll.register(fd, select.POLLIN)
        while poll.poll() and not self._done:
            self._reclaim(self._returns, 256)
            self._returned.set()

    def _offer(self) -> None:
        emptied = select.poll()
        emptied.register(self._bridge, select.POLLOUT)
        look_at, standing = time.monotonic() + _START_SECONDS, True
        try:
            while not self._done:
                if time.monotonic() > look_at:
                    look_at, standing = time.monotonic() + _REST_SECONDS, _runs_ninja(self._pid)
                if not pipe.count(self._bridge) and not self._lend(_REST_SECONDS if standing else None):
                    continue
                if standing:
                    self._lend_free()
                self._returned.clear()
                if emptied.poll(1000 * (_REST_SECONDS if standing else _OFFER_SECONDS)):
                    continue
                if standing:
                    # ninja looks only when one of its jobs ends, so free tokens stay in the bridge.
                    # They pass through the pool one by one, for as long as a waiter there takes them.
                    while self._tokens and self._reclaim(self._bridge, 1) and not self._lend(0):
                        pass
                else:
                    self._reclaim(self._bridge, 4096)
                    self._returned.wait(_REST_SECONDS)
        except PoolError:  # the pool was removed; the build goes on with what it has
            pass

    def close(self, succeeded: bool) -> list[JobToken]:
        """Returns the tokens that a failed build did not give back. Its jobs may still be running on them."""
        self._done = True
        self._bell.ring()
        self._returned.set()
        self._client.wake()
        for thread in self._threads:
            if thread.ident:
                thread.join()
        try:
            os.unlink(self._path)
        except FileNotFoundError:  # with the pool
            pass
        for fd in (self._returns, self._bridge):
            self._reclaim(fd, len(self._tokens))
        while succeeded and self._tokens:
            self._tokens.pop().release()
        for fd in (self.guard, self._bridge, self._returns, *self._theirs):
            os.close(fd)
        self._bell.close()
        return self._tokens
