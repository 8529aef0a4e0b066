"""Changing a pool: creating it for good, resizing it, setting it, and removing it."""

from __future__ import annotations

import os
import time

from ..errors import BadValue, NoSuchPool, PoolError, whole_number
from ..keeper import neighbours
from ..store import folder as folders
from ..store import history, pipe, places, procs, scripts, traces
from ..store.directory import Directory
from ..store.places import Place
from ..store.scripts import Census
from ..store.settings import Settings, Terms
from ..store.state import REMOVED
from . import registry
from .connection import Connection

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_LOCK_SECONDS = 10


def place_of(connection: Connection) -> Place:
    return Place(connection.folder.parent, connection.folder.saved, connection.folder.shared)


def _forget(place: Place) -> None:
    try:
        with place.open_saved(create=False) as saved:
            for name in (folders.SETTINGS, *history.FILES):
                saved.remove(name)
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
        with place.open(create=False) as parent:
            parent.lock(time.monotonic() + _LOCK_SECONDS)
            try:
                connection.check()
                settings, lasted = Settings.of(folder), folder.lasts
                edit(settings)
                folders.check_capacity(connection.pipe, settings.present.limit or 0)
                if folder.name and (settings.created or settings.present.limit == 0):
                    with place.open_saved(create=True) as saved:
                        settings.write(saved, durable=True)
                elif lasted:
                    _forget(place)
                settings.apply(folder)
            finally:
                parent.unlock()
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
        if new.paced and census(connection).processes:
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
        _give_to_group(name, group)
    connection = registry.join(name, terms)
    try:
        _change(connection, lambda settings: setattr(settings, "created", True))
    finally:
        connection.close()


def _group_id(group: str) -> int:
    import grp

    try:
        return grp.getgrnam(group).gr_gid
    except KeyError:
        if group.isascii() and group.isdigit() and int(group) < (1 << 32) - 1:
            return int(group)
        raise BadValue(f"bad group {group!r}: there is no such group") from None


def _give_to_group(name: str, group: str) -> None:
    """Make the folder of the name, which only the group can enter."""
    gid, base = _group_id(group), places.chosen() or places.HOST_FOLDER
    path = f"{base}/{name}"
    if places.is_groups(path):
        if (present := os.lstat(path).st_gid) != gid:
            raise PoolError(
                f"cannot create pool {name!r} for {group}: it is for the group {places.group_name(present)}"
            )
        return
    if os.geteuid() and not places.chosen():
        raise PoolError(
            f"cannot create pool {name!r} in {base}: that needs root; or set FIFOPOOL_DIR to a shared folder"
        )
    if os.geteuid() and gid not in (os.getegid(), *os.getgroups()):
        raise PoolError(f"cannot create pool {name!r} for {group}: you are not in that group")
    _refuse_if_live(name, base)
    if not os.path.exists(base):
        os.makedirs(base)
        os.chmod(base, 0o755)
    with Directory(os.path.realpath(base)) as parent:
        if parent.info.st_uid == os.geteuid() and not parent.info.st_mode & (
            0o011 if parent.info.st_gid == gid else 0o001
        ):
            os.fchmod(parent.fd, parent.info.st_mode | 0o011)  # so that the members can pass through
        fd = parent.make_directory(draft := f"@new-{os.urandom(6).hex()}")
        try:
            os.fchown(fd, -1, gid)
            os.fchmod(fd, 0o2770)
            parent.rename(draft, name)
        except OSError as error:
            parent.remove(draft)
            raise PoolError(f"cannot create {path}: {error.strerror}") from error
        finally:
            os.close(fd)


def _refuse_if_live(name: str, base: str) -> None:
    try:
        registry.join(name, Terms(), 0).close()  # which also ends a pool of ours that merely lingers
        owner: int | None = os.geteuid()
    except NoSuchPool:
        owner = None
    give_up = time.monotonic() + 1.5  # another user's may linger too
    while owner is None and not places.chosen() and (users := _users_of(name)):
        owner = users[0] if time.monotonic() > give_up else None
        time.sleep(0.1)
    if owner is not None:
        raise PoolError(
            f"cannot create pool {name!r} for a group: uid {owner} has a live pool of that name; remove it first"
        )


def _users_of(name: str) -> list[int]:
    found = []
    for pid, path in neighbours.live_folders().items():
        if (uid := procs.owner(pid)) is not None and os.path.dirname(path).endswith(f"/fifopool-{uid}/{name}"):
            found.append(uid)
    for entry in os.listdir("/tmp"):  # for pools of format 1, whose keepers do not show
        folder = f"/tmp/{entry}/{name}"
        if entry.startswith("fifopool-") and os.path.isdir(folder) and not os.path.islink(folder):
            if any(procs.read_file(f"{folder}/{each}/state")[:1] == b"\1" for each in os.listdir(folder)):
                found.append(os.lstat(folder).st_uid)
    return found


def remove(connection: Connection, in_use: Callable[[], bool] | None) -> None:
    """The keeper stays until the pool's last job has ended, so that the next pool of this name can allow for it."""
    folder, place = connection.folder, place_of(connection)
    if folder.foreign:
        raise PoolError("cannot remove the pool: it is a script's own pipe")
    connection.leave()
    with place.open(create=False) as parent:
        parent.lock(time.monotonic() + _LOCK_SECONDS)
        if in_use and (in_use() or folder.has_reader(folders.CLIENTS)):
            raise PoolError(f"cannot remove {folder.label}: it is in use, by a job or an idle client; add --force")
        _forget(place)
        folder.state.end(REMOVED)
    try:
        connection.call("sync")
    except (PoolError, FileNotFoundError):  # the keeper has wound it up already
        pass
