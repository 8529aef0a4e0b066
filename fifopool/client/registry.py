"""Finding a pool by name or path, and making it if need be.

Joining a live pool takes no lock, so that a client which is stopped halfway holds up nobody.
Only making a pool and changing its settings lock the folder of its name.
"""

from __future__ import annotations

import errno
import os
import stat
import time

from ..errors import BadValue, NoSuchPool, PoolError
from ..keeper import standby
from ..keeper.neighbours import Neighbours
from ..store import folder as folders
from ..store import linux, pipe, procs, scripts, traces
from ..store.directory import Directory
from ..store.folder import Folder
from ..store.places import Place
from ..store.settings import Settings, Terms
from ..store.state import DELETED, FORMAT, LIVE, ROWS_AT, UNKNOWN
from .connection import Connection

POOL_LINK = "pool"  # in a bridge's folder, to that of its pool
_OLD_KEEPER_SECONDS = 0.6  # for it to see that its folder was deleted
_LOCK_SECONDS = 2.0  # beyond a caller's own time limit


class _Again(Exception):
    """The pool changed under us."""


class _OldPoolInUse(Exception):
    """Processes of fifopool 0.1.0 use the pool."""


def _open(place: Place, parent: Directory, name: str) -> Folder | int:
    """A folder of our format, or else the number of its format: 0 for one that is damaged or half made."""
    try:
        with Directory(f"{place.path}/{name}", parent.open_directory(name)) as directory:
            if directory.shared != parent.shared:
                return 0
            fd = directory.open(folders.STATE, os.O_RDWR)
            found = folders.format_of(fd)
            if found == FORMAT and os.fstat(fd).st_size >= ROWS_AT:
                return Folder(directory.path, os.dup(directory.fd), fd, place.saved)
            os.close(fd)
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE):
            raise
        return 0
    if found not in (0, 1, FORMAT):
        raise PoolError(f"cannot use {directory.path}: it has format {found}, and this fifopool reads {FORMAT}")
    return 1 if found == 1 and not parent.shared else 0


def _live_folder(place: Place, parent: Directory) -> Folder | None:
    for name in filter(folders.is_id, parent.names()):
        if isinstance(folder := _open(place, parent, name), Folder):
            if not folder.state.ended:
                if folder.intact():
                    return folder
                folder.state.end(DELETED)
            folder.close()
    return None


def _clear_remains(place: Place, parent: Directory) -> None:
    """Under the lock, when there is no live folder."""
    for name in filter(folders.is_id, parent.names()):
        folder = _open(place, parent, name)
        if folder == 1:
            _upgrade(place, parent, name)
        elif isinstance(folder, int):
            parent.remove(name)
        elif linux.is_locked(folder.state_fd):
            folder.close()
        else:  # it has ended and lost its keeper, but jobs of it may still run
            try:
                if folder.state.minted <= 0:
                    raise FileNotFoundError
                connection = Connection(folder)
                standby.start(folder, connection.pipe)
                connection.close()
            except OSError:
                folder.close()
                parent.remove(name)


def _upgrade(place: Place, parent: Directory, name: str) -> None:
    from ..store import format1

    with Directory(f"{place.path}/{name}", parent.open_directory(name)) as old:
        if name in os.environ.get(traces.HOLDS_VARIABLE, ""):
            raise PoolError(f"cannot join pool {place.name!r} from a job of fifopool 0.1.0; use one version for both")
        if format1.in_use(old.path):
            raise _OldPoolInUse
        if settings := format1.lasting_settings(old):
            with place.open_saved(create=True) as saved:
                settings.write(saved, durable=True)
        format1.end(old)
    parent.remove(name)


def saved_settings(place: Place) -> Settings | None:
    try:
        with place.open_saved(create=False) as saved:
            return Settings.read(saved)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None


def _carried(place: Place, parent: Directory) -> int:
    neighbours = Neighbours(parent, "")
    try:
        if neighbours.hidden:
            raise PoolError(
                f"cannot join pool {place.name!r}: it is live in a {os.path.dirname(place.path)} that this process "
                "cannot see, as under PrivateTmp; set FIFOPOOL_DIR to a folder that both can reach"
            )
        give_up = time.monotonic() + _OLD_KEEPER_SECONDS
        while neighbours.tokens() and neighbours.unsettled() and time.monotonic() < give_up:
            time.sleep(0.002)
        return neighbours.tokens()
    finally:
        neighbours.close()


def _make(place: Place, parent: Directory, terms: Terms, own_pipe: int) -> Connection:
    """Under the lock. We fill the pipe ourselves, so that the first jobs need not wait for the keeper to start."""
    named = not place.name.startswith("@")
    carried = _carried(place, parent) if named else 0
    settings = saved_settings(place) if named else None
    if settings is None and own_pipe < 0:
        if named and not terms.given():
            raise FileNotFoundError
        terms.check_reachable()
        settings = Settings(terms.completed(), terms.completed())
    limits = (settings.present.limit or 0, settings.first.limit or 0) if settings else (UNKNOWN, UNKNOWN)
    if settings:
        settings.check(terms, f"pool {place.name!r}")
    folder = Folder.make(parent, place.saved, *limits)
    connection = None
    try:
        connection, state = Connection(folder, own_pipe), folder.state
        connection.enter()
        if settings:
            folders.check_capacity(connection.pipe, state.limit)
            settings.apply(folder)
            state.carried, state.minted = carried, max(0, state.limit - carried)
            pipe.put(connection.pipe, pipe.TOKEN * state.minted)
            state.gate = not (settings.present.paced or settings.present.slots)
        else:
            state.scripts = 1
        folder.publish()
        connection.ensure_keeper()
        return connection
    except BaseException:
        connection.close() if connection else folder.close()
        parent.remove(folder.id)
        raise


def _enter(folder: Folder, terms: Terms, own_pipe: int) -> Connection:
    state = folder.state
    if state.scripts and not (linux.is_locked(folder.state_fd) or folder.has_reader(folders.PIPE)):
        for link in scripts.links(folder):  # of another boot or container, whose end nobody here can see
            if link.view != procs.view():
                link.remove(folder)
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
        unfit = {link.view for link in scripts.links(folder)} == {view}
    if unfit and linux.is_locked(folder.state_fd) and connection.send("resign", connection.key):
        starts, give_up = state.keeper_starts, time.monotonic() + connection.patience()
        while linux.is_locked(folder.state_fd) and state.keeper_starts == starts and time.monotonic() < give_up:
            time.sleep(0.001)


def _join_once(place: Place, terms: Terms, deadline: float, own_pipe: int, only: str | None) -> Connection:
    may_make = not only and (bool(terms.given()) or place.name.startswith("@") or saved_settings(place) is not None)
    with place.open(create=may_make) as parent:
        folder = _live_folder(place, parent)
        if only and (folder is None or folder.id != only):
            if folder:
                folder.close()
            raise NoSuchPool(f"cannot join the pool in {place.path}: it was removed or has ended")
        try:
            if folder:
                return _enter(folder, terms, own_pipe)
            parent.lock(deadline + _LOCK_SECONDS)
            try:
                if folder := _live_folder(place, parent):
                    folder.close()
                    raise _Again
                _clear_remains(place, parent)
                return _make(place, parent, terms, own_pipe)
            except BaseException:
                if not (parent.shared or parent.names()):
                    os.rmdir(place.path)
                raise
            finally:
                parent.unlock()
        except FileNotFoundError:  # the last keeper has taken its folder away meanwhile
            if folder or may_make:
                raise _Again from None
            raise


def _join(place: Place, terms: Terms, timeout: float | None, own_pipe: int = -1, only: str | None = None) -> Connection:
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    for tries in range(1 << 62):
        try:
            return _join_once(place, terms, deadline, own_pipe, only)
        except _OldPoolInUse:
            if time.monotonic() >= deadline:
                raise TimeoutError(
                    f"pool {place.name!r} is in use by fifopool 0.1.0; it is upgraded once idle"
                ) from None
            time.sleep(0.1)
        except _Again:
            if time.monotonic() > deadline + _LOCK_SECONDS:
                raise TimeoutError(f"the keeper of pool {place.name!r} does not answer") from None
            time.sleep(min(0.001 * tries, 0.1))
        except FileNotFoundError:
            if only:
                raise NoSuchPool(f"cannot join the pool in {place.path}: it was removed or has ended") from None
            if not (terms.given() or place.name.startswith("@")):
                break
            if tries > 10:
                raise
    raise NoSuchPool(f"cannot find pool {place.name!r}: there is no such pool; a user that gives a limit creates it")


def _folder_of(path: str) -> str | None:
    """The pool's folder, if this is the path of a managed pool's pipe or of a link to it."""
    folder, name = os.path.split(path.removesuffix(" (deleted)"))
    if os.path.basename(folder).startswith(scripts.PREFIX):
        folder = os.path.dirname(folder)
        if os.path.islink(f"{folder}/{POOL_LINK}"):  # a bridge
            return os.readlink(f"{folder}/{POOL_LINK}")
    elif folder.endswith("/classic"):  # as fifopool 0.1.0 gave it
        folder = os.path.dirname(folder)
    return folder if name == folders.PIPE and folders.is_id(os.path.basename(folder)) else None


def _join_pipe(path: str, terms: Terms, timeout: float | None) -> Connection:
    try:
        fd = os.open(path, os.O_PATH)
    except FileNotFoundError:
        if not _folder_of(path):
            raise
        raise NoSuchPool(f"cannot use the pool of {path}: it was removed, or its folder was deleted") from None
    try:
        found = os.fstat(fd)
        if not stat.S_ISFIFO(found.st_mode):
            raise BadValue(f"cannot use {path} as a pool: it is not a named pipe")
        if folder := _folder_of(procs.link("self", f"fd/{fd}")):
            return _join(Place.at(os.path.dirname(folder)), terms, timeout, only=os.path.basename(folder))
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
