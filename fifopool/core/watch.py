"""What wakes the keeper: a death closes files, and inotify reports each close."""

from __future__ import annotations

import os
from _struct import Struct

from ..store import linux
from .life import Life

_CLOSE_WRITE, _CLOSE_NOWRITE, _OPEN = 0x8, 0x10, 0x20
_DELETE, _DELETE_SELF, _MOVE_SELF, _OVERFLOW = 0x200, 0x400, 0x800, 0x4000
_EVENT = Struct("iIII")


class Watch:
    """`fd` is None if the user is out of inotify instances. The keeper then polls."""

    def __init__(self, life: Life) -> None:
        self.fd: int | None = None
        self.classic_opens = 0  # grows whenever a classic client may have arrived
        masks = {
            life.path: _CLOSE_WRITE | _DELETE | _DELETE_SELF | _MOVE_SELF,
            life.holds: _CLOSE_WRITE | _DELETE_SELF,
            os.path.dirname(life.classic_pipe): _OPEN | _CLOSE_WRITE | _CLOSE_NOWRITE,
        }
        try:
            fd = linux.libc("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
            for path, mask in masks.items():
                linux.libc("inotify_add_watch", fd, os.fsencode(path), mask)
        except OSError:
            return
        self.fd = fd

    def drain(self) -> bool:
        """Read the pending events, and say whether there were any."""
        seen = False
        while self.fd is not None:
            try:
                data = os.read(self.fd, 65536)
            except BlockingIOError:
                break
            seen, at = True, 0
            while at < len(data):
                _, mask, _, length = _EVENT.unpack_from(data, at)
                self.classic_opens += bool(mask & (_OPEN | _OVERFLOW))
                at += _EVENT.size + length
        return seen
