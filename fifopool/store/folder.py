"""The folder of a live pool, from its creation until it ends. docs/protocol.md lists the files.

A pool that is made again gets a folder with a new id, so that users of the old one fail instead of sharing nothing.
"""

from __future__ import annotations

import fcntl
import mmap
import os

from ..errors import NoSuchPool, PoolError
from . import linux, pipe
from .directory import Directory
from .state import FORMAT, ROWS_AT, UNKNOWN, State

PREFIX = "life-"
SCRIPT_PREFIX = "script-"  # of a classic script's link to the pipe
STATE, PIPE, REQUESTS, STOCK, CLIENTS, SETTINGS, ERRORS = "state pipe requests stock clients settings errors".split()
_FIRST_ROWS_BYTES = 8192  # so that a few jobs can run on a disk that has filled up since


def is_id(name: str) -> bool:
    return name.startswith(PREFIX) and len(name) == len(PREFIX) + 12


def format_of(state: int) -> int:
    """0 for what a crash of the host can leave."""
    word = os.pread(state, 8, 0)
    return memoryview(word).cast("q")[0] if len(word) == 8 else 0


def check_capacity(pipe_fd: int, limit: int) -> None:
    room = fcntl.fcntl(pipe_fd, fcntl.F_GETPIPE_SZ) - mmap.PAGESIZE + 1
    if limit > min(room, pipe.MAX_LIMIT):
        raise PoolError(f"cannot set the limit to {limit}: the kernel gave this pipe room for {room}")


class Folder(Directory):
    """`saved` is the path of the folder for what outlasts this one: a created pool's settings and history."""

    def __init__(self, path: str, fd: int, state_fd: int, saved: str) -> None:
        super().__init__(path, fd)
        self.shared |= self.info.st_uid != os.geteuid()  # its owner can change its mode at any time
        self.parent, self.id = os.path.split(path)
        self.saved, self.state_fd, self.state = saved, state_fd, State(state_fd)
        name = os.path.basename(self.parent)
        self.name = None if name.startswith("@") else name
        self.label = f"pool {name!r}" if self.name else "the pool"

    @classmethod
    def make(cls, parent: Directory, saved: str, limit: int, first_limit: int) -> Folder:
        """A folder that nobody else can join until `publish`."""
        name = PREFIX + os.urandom(6).hex()
        new = Directory(f"{parent.path}/{name}", parent.make_directory(name))
        fd = -1
        try:
            for fifo in (REQUESTS, STOCK, CLIENTS, *[PIPE] * (limit != UNKNOWN)):
                os.close(new.make_fifo(fifo))
            fd = new.make_file("draft")
            linux.write_all(fd, bytes(ROWS_AT + _FIRST_ROWS_BYTES))  # a hole would mean SIGBUS on a full disk
            folder = cls(new.path, new.fd, fd, saved)
        except BaseException:
            if fd >= 0:
                os.close(fd)
            new.close()
            parent.remove(name)
            raise
        folder.state.format, folder.state.limit, folder.state.first_limit = FORMAT, limit, first_limit
        return folder

    def publish(self) -> None:
        self.rename("draft", STATE)

    @property
    def foreign(self) -> bool:
        """Whether the tokens are in a pipe that a script made, whose limit we do not know."""
        return self.state.first_limit == UNKNOWN

    @property
    def lasts(self) -> bool:
        return bool(self.state.created or (self.name and self.state.limit == 0))

    def intact(self) -> bool:
        """Whether a newcomer would find this pool, with all that it needs."""
        try:
            found = os.path.samestat(os.stat(f"{self.path}/{STATE}"), os.fstat(self.state_fd))
        except (FileNotFoundError, NotADirectoryError):
            return False
        except PermissionError:  # we have given up the right to look since we joined
            found = self.has(STATE)
        return found and all(map(self.has, (REQUESTS, STOCK, CLIENTS, *[PIPE] * (not self.foreign))))

    def gone(self) -> NoSuchPool:
        return NoSuchPool(f"cannot use {self.label}: it was removed, or its folder {self.parent} was deleted")

    def discard(self) -> None:
        """Delete the folder, starting with the file that makes it valid, and its parent if that is then empty.

        A group's parent stays, as it is what gives the name to the group.
        """
        self.remove(STATE)
        try:
            with Directory(self.parent) as parent:
                for _ in range(10):  # a client may add a ticket meanwhile
                    parent.remove(self.id)
            if not self.shared:
                os.rmdir(self.parent)
        except OSError:
            pass

    def close(self) -> None:
        if self.fd >= 0:
            self.state.detach()
            os.close(self.state_fd)
            super().close()
