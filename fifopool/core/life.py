"""One life of a pool: its folder, from creation until the pool ends, and the numbers in `state`.

A pool that is made again gets a new folder, so that users of the old one fail instead of sharing nothing.
"""

from __future__ import annotations

import fcntl
import mmap
import os

from ..errors import NoSuchPool, PoolError
from ..store import linux, pipe

FORMAT = 1
PREFIX = "life-"
CLASSIC_PIPE = "classic/pipe"

# The words of `state`.
VERSION, GATE, LIMIT, FIRST, MINTED, CARRIED, LASTING, ENDED, NAMESPACE, BOOT, HAS_LENT = range(11)
_STATE_BYTES = 128
UNKNOWN = -1  # the limit of a classic script's own pipe

# Where marks on `state` lie. Those of ledgers and jobs are random, between these two.
MEMBER_MARK = 0
TURNSTILE_MARKS = 1 << 62


def namespace() -> int:
    return os.stat("/proc/self/ns/pid").st_ino


def boot() -> int:
    with open("/proc/sys/kernel/random/boot_id", "rb", buffering=0) as file:
        return int(file.read(18).replace(b"-", b""), 16) >> 1


def is_id(name: str) -> bool:
    return name.startswith(PREFIX) and len(name) == len(PREFIX) + 12


def _remove_tree(path: str) -> None:
    for _ in range(100):  # bash clients can add a record meanwhile
        try:
            for entry in list(os.scandir(path)):
                (_remove_tree if entry.is_dir(follow_symlinks=False) else os.unlink)(entry.path)
            os.rmdir(path)
        except OSError:
            if os.path.lexists(path):
                continue
        return


def discard(path: str) -> None:
    """Delete a life's folder, starting with the file that makes it valid."""
    try:
        os.unlink(f"{path}/state")
    except OSError:
        pass
    _remove_tree(path)


class Life:
    """An open life. `anchor` keeps a managed pipe's tokens in being, and merely names a script's own pipe."""

    def __init__(self, path: str, state: int | None = None, anchor: int = -1) -> None:
        self.path = path
        self.folder, self.id = os.path.split(path)
        self.holds = f"{path}/holds"
        self.loans = f"{path}/loans"
        self.classic_pipe = f"{path}/{CLASSIC_PIPE}"
        name = os.path.basename(self.folder)
        self.name = None if name.startswith("@") else name
        self.label = f"pool {name!r}" if self.name else "the pool"
        self.state = os.open(f"{path}/state", os.O_RDWR) if state is None else state
        self.anchor = anchor
        self._map = mmap.mmap(self.state, _STATE_BYTES)
        self.words = memoryview(self._map).cast("q")
        if (version := self.words[VERSION]) != FORMAT:
            self.close()
            raise PoolError(f"cannot use {path}: it has format {version}, and this fifopool reads {FORMAT}")
        self.foreign = self.words[FIRST] == UNKNOWN
        if anchor < 0 and not self.foreign:
            try:
                self.anchor = os.open(f"{path}/pipe", os.O_RDWR | os.O_NONBLOCK)
            except OSError:
                self.close()
                raise

    @classmethod
    def create(cls, folder: str, limit: int, first: int) -> Life:
        """Make a life with an empty pipe. Hold the folder's lock."""
        path = f"{folder}/{PREFIX}{os.urandom(6).hex()}"
        words = memoryview(bytearray(_STATE_BYTES)).cast("q")
        words[VERSION], words[GATE], words[LIMIT], words[FIRST] = FORMAT, 1, limit, first
        words[NAMESPACE], words[BOOT] = namespace(), boot()
        try:
            for part in ("", "holds", "loans", "shells", "classic"):
                os.mkdir(f"{path}/{part}", 0o700)
            if limit != UNKNOWN:
                os.mkfifo(f"{path}/pipe", 0o600)
                os.link(f"{path}/pipe", f"{path}/{CLASSIC_PIPE}")
            for name, content in (("open", b""), ("jumped", b""), ("new", words.tobytes())):
                with open(f"{path}/{name}", "xb") as file:
                    file.write(content)
            os.rename(f"{path}/new", f"{path}/state")
            return cls(path)
        except BaseException:
            discard(path)
            raise

    def locked(self) -> linux.Locked:
        """The lock under which anyone joins, ends the pool or changes its numbers."""
        return linux.Locked(self.folder)

    def intact(self) -> bool:
        parts = ("state", "holds") if self.foreign else ("state", "holds", "pipe")
        return not self.words[ENDED] and all(os.access(f"{self.path}/{part}", os.F_OK) for part in parts)

    def gone(self) -> NoSuchPool:
        return NoSuchPool(f"cannot use {self.label}: it was removed, or its folder {self.folder} was deleted")

    def set_gate(self, is_open: bool) -> None:
        """While the gate is shut, a managed client may not use a token that it reads."""
        self.words[GATE] = is_open
        old, new = ("shut", "open") if is_open else ("open", "shut")
        if os.access(f"{self.path}/{old}", os.F_OK):
            os.rename(f"{self.path}/{old}", f"{self.path}/{new}")

    def end(self) -> None:
        """End the pool for all its users. Hold the lock."""
        self.words[ENDED], self.words[GATE] = 1, 0
        discard(self.path)

    def poke(self) -> None:
        """Make the keeper look now: it wakes whenever a file here is closed after writing."""
        os.close(linux.reopen(self.state, os.O_WRONLY))

    def report_jump(self) -> None:
        """Have the helper's jobs stay until the token that they gave back is taken."""
        try:
            os.truncate(f"{self.path}/jumped", 1)
        except OSError:  # only the order of turns depends on it
            pass

    def check_capacity(self, limit: int) -> None:
        room = fcntl.fcntl(self.anchor, fcntl.F_GETPIPE_SZ) - mmap.PAGESIZE + 1
        if limit > min(room, pipe.MAX_LIMIT):
            raise PoolError(f"cannot set the limit to {limit}: the kernel gave this pipe room for {room}")

    def close(self) -> None:
        if self.state >= 0:
            self.words.release()
            self._map.close()
            os.close(self.state)
            if self.anchor >= 0:
                os.close(self.anchor)
            self.state = self.anchor = -1
