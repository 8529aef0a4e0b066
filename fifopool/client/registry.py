"""Finding a pool by name or path, and making it if need be.

Joining a live pool takes no lock, so that a client which is stopped halfway holds up nobody.
Only making a pool and changing its settings lock the folder of its name. What only that needs is imported late,
which saves `fifopool run` about 3% of its time.
"""

from __future__ import annotations

import os
import stat
import time

from ..errors import BadValue, NoSuchPool, PoolError
from ..store import folder as folders
from ..store import linux, procs
from ..store.directory import Directory
from ..store.folder import Folder
from ..store.places import Place
from ..store.settings import Settings, Terms
from ..store.state import LIVE
from . import remains
from .connection import Connection

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..store.scripts import Link

POOL_LINK = "pool"  # in a bridge's folder, to that of its pool
_LOCK_SECONDS = 2.0  # beyond a caller's own time limit
_MOST_VANISHED = 50  # times in one join; more is no race, but a folder that cannot be made


class _Again(Exception):
    """The pool changed under us."""


def _links(folder: Folder) -> list[Link]:
    from ..store import scripts

    return scripts.links(folder)


def _is_deserted(folder: Folder) -> bool:
    """Whether it has neither a keeper nor a client, as after a reboot."""
    return not (linux.is_locked(folder.state_fd) or folder.has_reader(folders.PIPE))


def _repair(place: Place, parent: Directory, folder: Folder, deadline: float) -> None:
    """Bring up to date a pool that a reboot has left, or that was made by someone who could not see its settings."""
    deserted = _is_deserted(folder)
    for link in _links(folder) if deserted else ():
        if link.view != procs.view():  # of another boot or container, whose end nobody here can see
            link.remove(folder)
    if not place.is_private and (deserted or (not folder.lasts and place.read_settings())):
        from . import making

        with parent.locked(deadline):
            making.restore(place, folder)


def _enter(folder: Folder, terms: Terms, own_pipe: int) -> Connection:
    state = folder.state
    connection = Connection(folder, own_pipe)
    try:
        settings = Settings.of(folder)
        same = terms.given() and terms.completed().given() == settings.present.given() == settings.first.given()
        if not (same or folder.lasts or folder.foreign or folder.has_reader(folders.CLIENTS)):
            connection.call("retire")  # a pool that nobody uses must not bind us to its limit
        connection.enter()
        if state.stage != LIVE:
            if not state.ended:
                connection.ensure_keeper()
            raise _Again
        settings.check(terms, folder.label)
        _replace_unfit_keeper(connection)
        connection.ensure_keeper()
        return connection
    except NoSuchPool:
        connection.close()
        raise _Again from None
    except BaseException:
        connection.close()
        raise


def _replace_unfit_keeper(connection: Connection) -> None:
    """A keeper has the niceness of whoever started it, and can see classic scripts only if that one could."""
    folder, state = connection.folder, connection.state
    view = procs.view() if state.scripts else state.keeper_view
    if view == state.keeper_view:
        unfit = os.nice(0) < state.keeper_niceness
    else:
        unfit = {link.view for link in _links(folder)} == {view}
    if unfit and linux.is_locked(folder.state_fd) and connection.send("resign", connection.key):
        starts, give_up = state.keeper_starts, time.monotonic() + connection.patience()
        while linux.is_locked(folder.state_fd) and state.keeper_starts == starts and time.monotonic() < give_up:
            time.sleep(0.001)


def _make(place: Place, parent: Directory, terms: Terms, deadline: float, own_pipe: int) -> Connection | None:
    from . import making

    with parent.locked(deadline):
        if folder := remains.live_folder(place, parent):
            folder.close()
            raise _Again
        try:
            remains.clear(place, parent)
            return making.make(place, parent, terms, own_pipe)
        finally:
            if not (parent.shared or parent.names()):
                os.rmdir(place.path)


def _join_once(place: Place, terms: Terms, deadline: float, own_pipe: int, only: str | None) -> Connection | None:
    """None if there is no such pool. With `only`, no folder but the one with that id will do."""
    may_make = not only and bool(terms.given() or place.is_private or place.read_settings())
    try:
        parent = place.open(create=may_make)
    except FileNotFoundError:
        if may_make:
            raise
        return None
    with parent:
        folder = remains.live_folder(place, parent)
        if folder is None:
            return None if only else _make(place, parent, terms, deadline, own_pipe)
        try:
            if only not in (None, folder.id):
                folder.close()
                return None
            _repair(place, parent, folder, deadline)
        except BaseException:
            folder.close()
            raise
        return _enter(folder, terms, own_pipe)


def _join(place: Place, terms: Terms, timeout: float | None, own_pipe: int = -1, only: str | None = None) -> Connection:
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    tries = vanished = 0
    while True:
        try:
            if connection := _join_once(place, terms, deadline + _LOCK_SECONDS, own_pipe, only):
                return connection
            if only:
                raise NoSuchPool(f"cannot join the pool in {place.path}: it was removed or has ended")
            raise NoSuchPool(
                f"cannot find pool {place.name!r}: there is no such pool; "
                "`fifopool status` lists them, and a new one needs a limit"
            )
        except remains.OldPoolInUse:
            if time.monotonic() >= deadline:
                raise TimeoutError(
                    f"pool {place.name!r} is in use by fifopool 0.1.0; it is upgraded once idle"
                ) from None
            time.sleep(0.1)
        except _Again:
            if time.monotonic() > deadline + _LOCK_SECONDS:
                raise TimeoutError(f"the keeper of pool {place.name!r} does not answer") from None
        except FileNotFoundError:  # the last keeper has taken its folder away meanwhile
            vanished += 1
            if vanished > _MOST_VANISHED:
                raise
        time.sleep(min(0.001 * tries, 0.1))
        tries += 1


def _folder_of(path: str) -> str | None:
    """The pool's folder, if this is the path of a managed pool's pipe or of a link to it."""
    folder, name = os.path.split(path.removesuffix(" (deleted)"))
    if os.path.basename(folder).startswith(folders.SCRIPT_PREFIX):
        folder = os.path.dirname(folder)
        if os.path.islink(f"{folder}/{POOL_LINK}"):  # a bridge
            return os.readlink(f"{folder}/{POOL_LINK}")
    elif folder.endswith("/classic"):  # as fifopool 0.1.0 gave it
        folder = os.path.dirname(folder)
    return folder if name == folders.PIPE and folders.is_id(os.path.basename(folder)) else None


def _join_folder(path: str, terms: Terms, timeout: float | None) -> Connection:
    parent, name = os.path.split(path)
    base, pool = os.path.split(parent)
    return _join(Place.at(f"{os.path.realpath(base)}/{pool}"), terms, timeout, only=name)


def _join_pipe(path: str, terms: Terms, timeout: float | None) -> Connection:
    # Go by the path before opening it: in a group's folder, a member may have made it a link to some other pipe.
    if folder := _folder_of(os.path.abspath(path)):
        return _join_folder(folder, terms, timeout)
    fd = os.open(path, os.O_PATH)
    try:
        found = os.fstat(fd)
        if not stat.S_ISFIFO(found.st_mode):
            raise BadValue(f"cannot use {path} as a pool: it is not a named pipe")
        if folder := _folder_of(procs.link("self", f"fd/{fd}")):
            return _join_folder(folder, terms, timeout)
        if terms.given():
            raise BadValue(f"cannot give {path} a limit or settings: the script that made the pipe fills it")
        return _join(Place.private(f"pipe-{found.st_dev}-{found.st_ino}"), terms, timeout, fd)
    finally:
        os.close(fd)


def join(name: str | None, terms: Terms, timeout: float | None = None) -> Connection:
    """Join or make a pool. The caller counts as a user of it until the connection is closed."""
    try:
        if name is None:
            return _join(Place.private(f"{os.getpid()}-{os.urandom(4).hex()}"), terms, timeout)
        if "/" in name:
            return _join_pipe(name, terms, timeout)
        return _join(Place.named(name, create=bool(terms.given())), terms, timeout)
    except TimeoutError:
        raise
    except OSError as error:
        path = error.filename if str(error.filename).startswith("/") else os.environ.get("FIFOPOOL_DIR") or "/tmp"
        raise PoolError(f"cannot use {name if name and '/' in name else path}: {error.strerror}") from error
