"""Changing a pool: creating it for good, resizing it, setting it, and removing it."""

from __future__ import annotations

import os
import time

from ..errors import BadValue, PoolError, whole_number
from ..store import folder as folders
from ..store import history, pipe, places, rows, scripts, traces
from ..store.directory import DRAFT
from ..store.places import Place
from ..store.scripts import Census
from ..store.settings import Settings, Terms
from ..store.state import REMOVED
from . import groups, registry
from .connection import Connection

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_LOCK_SECONDS = 10
_JOIN_SECONDS = 3


def connect(name: str, terms: Terms | None = None) -> Connection:
    """For a command that changes a pool, which should say what is in its way and not wait for ever."""
    return registry.join(name, terms or Terms(), _JOIN_SECONDS)


def place_of(connection: Connection) -> Place:
    return Place(connection.folder.parent, connection.folder.saved, connection.folder.shared)


def _forget(place: Place) -> None:
    try:
        with place.open_saved(create=False) as saved:
            for name in (folders.SETTINGS, *history.own_files(saved)):
                saved.remove(name)
                saved.remove(name + DRAFT)
            if saved.has(folders.SETTINGS):
                raise PoolError(f"cannot delete {saved.path}/{folders.SETTINGS}")
        if place.saved != place.path:
            os.rmdir(place.saved)
    except OSError:
        pass


def _change(connection: Connection, edit: Callable[[Settings], None]) -> None:
    """What lasts is saved first, so that a kill can leave the pool as it was, but never forget a change it has made."""
    folder, place = connection.folder, place_of(connection)
    if folder.foreign:
        raise PoolError("cannot change the pool: it is a script's own pipe, whose limit is unknown")
    try:
        with place.open(create=False) as parent, parent.locked(time.monotonic() + _LOCK_SECONDS):
            connection.check()
            saved = place.read_settings()  # this refuses those of a later version, which we must not overwrite
            settings = Settings.of(folder)
            edit(settings)
            folders.check_capacity(connection.pipe, settings.present.limit or 0)
            if folder.name and (settings.created or settings.present.limit == 0):
                place.save_settings(settings)
            elif saved and not saved.created:  # a pause has ended
                _forget(place)
            settings.apply(folder)
    except OSError as error:
        if not folder.intact():
            raise folder.gone() from None
        raise PoolError(
            f"cannot change {folder.label}: {error.filename or place.saved}: {error.strerror or error}"
        ) from error
    connection.call("sync")


def resize(connection: Connection, limit: int) -> None:
    change(connection, {"limit": whole_number("limit", limit, 0, pipe.MAX_LIMIT)})


def change(connection: Connection, changes: dict[str, object]) -> None:
    """A value of None clears a setting."""

    def edit(settings: Settings) -> None:
        old, new = settings.present, Terms().but(changes)
        new.check_reachable()
        bridged = any(row.flags & rows.CLASSIC for row in rows.read_all(connection.folder))
        if new.paced and (bridged or census(connection).processes):
            raise PoolError(f"cannot set that on {connection.folder.label}: a classic script uses it, and cannot obey")
        limit = old.limit or 0
        if new.slots and new.limit is None and (limit > len(new.slots) or 0 < limit == len(old.slots or ())):
            changes["limit"] = len(new.slots)
        settings.present = old.but(changes)

    _change(connection, edit)


def census(connection: Connection, apart_from: int = 0) -> Census:
    links = scripts.links(connection.folder)
    if not links:
        return Census()
    others = [link for link in links if link.pid != apart_from or not apart_from]
    return traces.finish(scripts.census(connection.folder.path, others, {os.getpid()}))


def create(name: str, terms: Terms, group: str | None) -> None:
    places.check_name(name)
    if not terms.given():
        raise BadValue(f"cannot create pool {name!r}: it needs a limit; add -j LIMIT")
    terms.check_reachable()
    if group is not None:
        groups.give_name(name, group)
    connection = connect(name, terms)
    try:
        _change(connection, lambda settings: setattr(settings, "created", True))
    finally:
        connection.close()


def remove(connection: Connection, in_use: Callable[[], bool] | None) -> None:
    """The keeper stays until the pool's last job has ended, so that the next pool of this name can allow for it."""
    folder, place = connection.folder, place_of(connection)
    if folder.foreign:
        raise PoolError("cannot remove the pool: it is a script's own pipe")
    connection.leave()
    with place.open(create=False) as parent, parent.locked(time.monotonic() + _LOCK_SECONDS):
        if in_use and (in_use() or folder.has_reader(folders.CLIENTS)):
            raise PoolError(f"cannot remove {folder.label}: it is in use, by a job or an idle client; add --force")
        _forget(place)
        folder.state.end(REMOVED)
    try:
        connection.call("sync")
    except (PoolError, FileNotFoundError):  # the keeper has wound it up already
        pass
    if place.shared:
        groups.free_name(place)
