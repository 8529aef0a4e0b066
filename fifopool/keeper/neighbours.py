"""Other pools that have had, or claim, the same name.

Jobs run on when their pool is removed or its folder is deleted. Its keeper stays until they have ended, and counts
their tokens in its `state`. The next pool of that name leaves so many unminted.
"""

from __future__ import annotations

import os

from ..store import folder as folders
from ..store import linux, procs
from ..store.directory import Directory
from ..store.state import DELETED, FORMAT, ROWS_AT, State
from . import standby


def _folder_kept_by(pid: int) -> str:
    """The path of the folder that this process was started for, if it is a keeper or a standby."""
    words = procs.read(pid, "cmdline").split(b"\0")
    for title in standby.TITLES:
        if title in words[:-2] and (path := words[words.index(title) + 1]).startswith(b"/"):
            return os.fsdecode(path)
    return ""


class Neighbours:
    """The pools at `parent`'s path other than `own`. A deleted one is reached through its keeper's descriptor."""

    def __init__(self, parent: Directory, own: str) -> None:
        self._ended: dict[tuple[int, int], tuple[int, State]] = {}
        self.hidden = 0  # the keeper of a live one that we cannot reach by that path, as under PrivateTmp
        self._path, self._visible = parent.path, set(filter(folders.is_id, parent.names()))
        self._seen: set[int] = set()
        for name in self._visible - {own}:
            try:
                with parent.enter(name) as folder:
                    self._add(folder.open(folders.STATE, os.O_RDWR))
            except OSError:
                pass
        self.look(own)

    def __enter__(self) -> Neighbours:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def look(self, own: str) -> None:
        """Find the keepers among the processes that have started since the last look."""
        for pid in procs.pids() - self._seen:
            self._seen.add(pid)
            parent, name = os.path.split(_folder_kept_by(pid))
            if parent == self._path and name != own and name not in self._visible:
                self._reach(pid)

    def _reach(self, pid: int) -> None:
        if procs.owner(pid) != os.geteuid() or procs.namespace(pid) not in (0, procs.namespace()):
            return
        try:
            fd = os.open(f"/proc/{pid}/fd/{standby.STATE}", os.O_RDWR | os.O_NONBLOCK)
        except OSError as error:
            if isinstance(error, PermissionError) and procs.Process(pid).runs:
                self.hidden = pid
            return
        if (state := self._add(fd)) and not state.ended:
            if procs.link(pid, f"fd/{standby.STATE}").endswith(" (deleted)") or _same_mounts(pid):
                state.end(DELETED)  # its keeper would see this too, but not before it had granted more
            else:
                self.hidden = pid

    def _add(self, fd: int) -> State | None:
        info = os.fstat(fd)
        key = info.st_dev, info.st_ino
        if key in self._ended or info.st_size < ROWS_AT or folders.format_of(fd) != FORMAT:
            os.close(fd)
            return None
        self._ended[key] = fd, State(fd)
        return self._ended[key][1]

    def tokens(self) -> int:
        return sum(max(0, state.minted) for fd, state in self._ended.values() if state.ended and linux.is_locked(fd))

    def unsettled(self) -> bool:
        """Whether `tokens` still counts free ones."""
        return any(state.minted > 0 and not state.wound_up for _, state in self._ended.values())

    def close(self) -> None:
        while self._ended:
            fd, state = self._ended.popitem()[1]
            state.detach()
            os.close(fd)


def _same_mounts(pid: int) -> bool:
    return procs.link(pid, "ns/mnt") == procs.link("self", "ns/mnt")
