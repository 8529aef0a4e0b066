"""Giving a classic script its pipe: a link to the pool's own where that can work, and else a bridge."""

from __future__ import annotations

import mmap
import os
import time
from _thread import get_ident

from ..client import nesting
from ..client.client import Client
from ..client.registry import POOL_LINK
from ..client.request import Wish
from ..errors import PoolError
from ..keeper import recover, standby
from ..store import folder as folders
from ..store import pipe, procs, rows, traces
from ..store.scripts import Link, Watch
from .bridge import Bridge, make_folder, remove_folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

_LOOK_SECONDS = 0.2


def needs_bridge(client: Client) -> bool:
    connection = client.check()
    if connection.state.paced:
        raise PoolError(
            f"cannot give the pipe of {connection.folder.label}: a classic script cannot be held to its rate, "
            'memfree or load; use the helper: source "$(fifopool shell-path)"'
        )
    return bool(client.lender().holds) or not connection.keeper_sees_us()


def link(client: Client, script: int) -> str:
    """`script` is the pid that asked, which keeps the pool in being. 0 is nobody."""
    folder = client.connection.folder
    try:
        made = Link.make(folder.path, script)
        made.connect(f"{folder.path}/{folders.PIPE}")
    except FileNotFoundError:
        raise folder.gone() from None
    folder.state.scripts = folder.state.scripts or 1
    client.connection.send("script", client.connection.key)
    return made.path


def bridge_for_program(client: Client) -> str:
    """A Python program must not fork for this, so the command does."""
    import subprocess

    job = nesting.thread_jobs.get(get_ident())
    argv = [*standby.own_command(), "_bridge", client.reference, str(os.getpid())]
    done = subprocess.run(argv, capture_output=True, env={**os.environ, **(job.env if job else {})})
    if done.returncode:
        raise PoolError(os.fsdecode(done.stderr).strip().removeprefix("fifopool: "))
    return os.fsdecode(done.stdout).removesuffix("\n")


def bridge(client: Client, script: int) -> str:
    """Make a bridge, and leave a relay behind to feed it."""
    mark = rows.guard_name(os.urandom(6).hex(), 0)
    folder = make_folder(mark)
    os.symlink(client.connection.folder.path, f"{folder}/{POOL_LINK}")
    fifo = f"{folder}/{folders.PIPE}"
    made = Link.make(folder, script)
    made.connect(fifo)
    connection = client.connection
    fd, ticket = os.open(fifo, os.O_RDWR | os.O_NONBLOCK), connection.folder.make_fifo(mark)
    if os.fork() == 0:
        try:
            os.setsid()
            _close_others({fd, ticket, *connection.descriptors(), connection.folder.fd, connection.folder.state_fd})
            _Relay(client, folder, made, mark, fd).supervise()
        finally:
            os._exit(1)
    return made.path


def _close_others(kept: set[int]) -> None:
    null = os.open(os.devnull, os.O_RDWR)
    for fd in map(int, os.listdir("/proc/self/fd")):
        if fd not in (*kept, null) and procs.link("self", f"fd/{fd}"):
            os.dup2(null, fd)  # Python may think that it still has some of them


class _Relay:
    """It has a parent that replaces it, and it replaces that parent: a script with no token would otherwise hang."""

    def __init__(self, client: Client, folder: str, link: Link, mark: str, fd: int) -> None:
        self._client, self._folder, self._link, self._mark, self._fd = client, folder, link, mark, fd
        # How many tokens the script has been granted. The memory is shared, so that the next relay takes them over.
        self._tokens = memoryview(mmap.mmap(-1, 8)).cast("q")
        self._watch = Watch(folder)

    def supervise(self) -> NoReturn:
        """Fork a relay and wait for it. A relay whose parent has died comes back here, and becomes the parent."""
        while True:
            parent = os.getpid()
            if pid := os.fork():
                if not os.WIFSIGNALED(os.waitpid(pid, 0)[1]):
                    os._exit(0)
            elif self._run(parent):
                remove_folder(self._folder)
                os._exit(0)

    def _run(self, parent: int) -> bool:
        """True when the script is gone, and False when our parent is."""
        os.setpgid(0, 0)  # so that no one kill of a group takes us both
        wish = Wish(self._client.lender())
        wish.command = procs.command(self._link.pid)
        Bridge.tie(wish, self._mark, self._link.pid, rows.CLASSIC)
        bridge = Bridge(self._client, wish, self._fd, pipe.TOKEN, own=self._tokens[0])

        def note_tokens() -> None:
            self._tokens[0] = bridge.own + len(bridge.holds)

        bridge.on_count = note_tokens
        look_at, removed = 0.0, False
        while os.getppid() == parent:
            try:
                if removed:
                    pipe.announce_end(self._fd)
                    time.sleep(0.05)
                else:
                    bridge.step(0.05)
            except PoolError:
                removed = True
            lives = self._link.script_lives()
            if removed:
                bridge.reclaim(self._fd)
            if time.monotonic() > look_at or not lives:
                began = time.process_time()
                self._recount(bridge, removed, lives)
                look_at = time.monotonic() + min(max(_LOOK_SECONDS, (time.process_time() - began) * 50), 0.45)
                if not (lives or self._watch.census.processes or self._is_open()):
                    bridge.close(all_returned=True)
                    return True
        bridge.close(all_returned=False)
        return False

    def _is_open(self) -> bool:
        """Whether a process that we cannot see may have the bridge. Our own parent has it too, so go by its tokens."""
        return not self._watch.census.complete and bool(self._tokens[0])

    def _recount(self, bridge: Bridge, removed: bool, lives: bool) -> None:
        """As the keeper does for the pool's own pipe."""
        if lives and not (self._tokens[0] or removed):
            return
        if not removed and self._watch.a_job_still_runs():
            return
        bridge.reclaim(self._fd)
        census = traces.finish(self._watch.look([self._link], set()))
        bridge.reclaim(self._fd)
        out = len(bridge.holds) + bridge.own - bridge.credit
        unchanged = self._watch.unchanged(out, bridge.moves)
        if removed:
            self._watch.end_readers()
        if census.complete:
            bridge.release(recover.lost(out, list(census.doing.values()), unchanged))
