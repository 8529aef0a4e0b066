"""Making the live folder of a pool, and restoring one that a reboot has left. Both need the lock on its name."""

from __future__ import annotations

import os
import time

from ..errors import PoolError
from ..keeper.neighbours import Neighbours
from ..store import folder as folders
from ..store import pipe
from ..store.directory import Directory
from ..store.folder import Folder
from ..store.places import Place
from ..store.settings import Settings, Terms
from ..store.state import UNKNOWN
from .connection import Connection

_OLD_KEEPER_SECONDS = 0.6  # for it to see that its folder was deleted


def make(place: Place, parent: Directory, terms: Terms, own_pipe: int) -> Connection | None:
    """None if neither the terms nor saved settings say what the pool of this name should be."""
    if own_pipe >= 0:
        return _start(Folder.make(parent, place.saved, UNKNOWN, UNKNOWN), parent, own_pipe=own_pipe)
    if place.is_private:
        return _make_managed(place, parent, _new_settings(terms), carried=0)
    with Neighbours(parent, "") as neighbours:
        _refuse_if_hidden(place, neighbours)
        settings = place.read_settings()
        if not (settings or terms.given()):
            return None
        settings = settings or _new_settings(terms)
        settings.check(terms, f"pool {place.name!r}")
        connection = _make_managed(place, parent, settings, _carried(neighbours))
        # The lock does not reach into another /tmp. Of two who make the pool at once, each starts its keeper
        # and then looks for the other's, so at least one gives way.
        try:
            neighbours.look(connection.folder.id)
            _refuse_if_hidden(place, neighbours)
        except BaseException:
            _undo(connection, parent)
            raise
        return connection


def _new_settings(terms: Terms) -> Settings:
    terms.check_reachable()
    return Settings(terms.completed(), terms.completed())


def _refuse_if_hidden(place: Place, neighbours: Neighbours) -> None:
    if neighbours.hidden:
        raise PoolError(
            f"cannot join pool {place.name!r}: it is live in a {os.path.dirname(place.path)} that this process "
            "cannot see, as under PrivateTmp; set FIFOPOOL_DIR to a folder that both can reach"
        )


def _carried(neighbours: Neighbours) -> int:
    give_up = time.monotonic() + _OLD_KEEPER_SECONDS
    while neighbours.tokens() and neighbours.unsettled() and time.monotonic() < give_up:
        time.sleep(0.002)
    return neighbours.tokens()


def _make_managed(place: Place, parent: Directory, settings: Settings, carried: int) -> Connection:
    folder = Folder.make(parent, place.saved, settings.present.limit or 0, settings.first.limit or 0)
    folder.state.carried = carried
    return _start(folder, parent, settings)


def _start(folder: Folder, parent: Directory, settings: Settings | None = None, own_pipe: int = -1) -> Connection:
    """We fill the pipe ourselves, so that the first jobs need not wait for the keeper to start."""
    try:
        connection, state = Connection(folder, own_pipe), folder.state
    except BaseException:
        parent.remove(folder.id)
        raise
    try:
        connection.enter()
        if settings:
            folders.check_capacity(connection.pipe, state.limit)
            settings.apply(folder)
            state.minted = max(0, state.limit - state.carried)
            pipe.put(connection.pipe, pipe.TOKEN * state.minted)
            state.gate = not (settings.present.paced or settings.present.slots)
        else:
            state.scripts = 1
        folder.publish()
        connection.ensure_keeper()
        return connection
    except BaseException:
        _undo(connection, parent)
        raise


def _undo(connection: Connection, parent: Directory) -> None:
    connection.close()
    parent.remove(connection.folder.id)


def restore(place: Place, folder: Folder) -> None:
    """A crash of the host can leave `state` out of date, as only the saved settings are forced to the disk."""
    if settings := place.read_settings():
        folder.state.first_limit = settings.first.limit or 0
        settings.apply(folder)
    elif place.saved == place.path:  # a home folder may merely be out of this process's reach
        folder.state.created = 0
