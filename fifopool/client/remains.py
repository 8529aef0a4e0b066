"""What the folder of a name holds: at most one live pool, and the remains of earlier ones."""

from __future__ import annotations

import errno
import os

from ..errors import PoolError
from ..keeper import standby
from ..store import folder as folders
from ..store import linux, traces
from ..store.directory import Directory
from ..store.folder import Folder
from ..store.places import Place
from ..store.state import DELETED, FORMAT, ROWS_AT
from .connection import Connection

_DAMAGED, _RELEASED_FORMAT = 0, 1
# Any other error, such as a lack of memory, says nothing about the folder, and must not get a live one deleted.
_SIGNS_OF_DAMAGE = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.EINVAL, errno.ENXIO, errno.EACCES)


class OldPoolInUse(Exception):
    """Processes of fifopool 0.1.0 use the pool."""


def _open(place: Place, parent: Directory, name: str) -> Folder | int:
    """The folder if it has our format, or else _RELEASED_FORMAT or _DAMAGED."""
    try:
        with parent.enter(name) as directory:
            fd = directory.open(folders.STATE, os.O_RDWR)
            found = folders.format_of(fd)
            if found == FORMAT and os.fstat(fd).st_size >= ROWS_AT:
                return Folder(directory.path, os.dup(directory.fd), fd, place.saved)
            os.close(fd)
    except OSError as error:
        if error.errno in _SIGNS_OF_DAMAGE:
            return _DAMAGED
        raise
    if found not in (_DAMAGED, _RELEASED_FORMAT, FORMAT):
        raise PoolError(f"cannot use {directory.path}: it has format {found}, and this fifopool reads {FORMAT}")
    return _RELEASED_FORMAT if found == _RELEASED_FORMAT and not parent.shared else _DAMAGED


def live_folder(place: Place, parent: Directory) -> Folder | None:
    for name in filter(folders.is_id, parent.names()):
        if isinstance(folder := _open(place, parent, name), Folder):
            if not folder.state.ended:
                if folder.intact():
                    return folder
                folder.state.end(DELETED)
            folder.close()
    return None


def clear(place: Place, parent: Directory) -> None:
    """Call this under the lock, when there is no live folder."""
    for name in filter(folders.is_id, parent.names()):
        folder = _open(place, parent, name)
        if folder == _RELEASED_FORMAT:
            _upgrade(place, parent, name)
        elif isinstance(folder, int) or not _leave_to_keeper(folder):
            parent.remove(name)


def _leave_to_keeper(ended: Folder) -> bool:
    """Jobs of an ended pool may still run. If so, see that a keeper counts them, and return True."""
    try:
        if linux.is_locked(ended.state_fd):
            return True
        if ended.state.minted <= 0:
            return False
        connection = Connection(ended)
        try:
            standby.start(ended, connection.pipe)
        finally:
            connection.close()
        return True
    except OSError:
        return False
    finally:
        ended.close()


def _upgrade(place: Place, parent: Directory, name: str) -> None:
    from ..store import format1

    with parent.enter(name) as old:
        if name in os.environ.get(traces.HOLDS_VARIABLE, ""):
            raise PoolError(f"cannot join pool {place.name!r} from a job of fifopool 0.1.0; use one version for both")
        if format1.in_use(old):
            raise OldPoolInUse
        if (settings := format1.lasting_settings(old)) and not place.read_settings():
            place.save_settings(settings)
        format1.end(old)
    parent.remove(name)
