"""Giving a name to a group, which is making a folder of that name that only the group can enter."""

from __future__ import annotations

import os
import pwd
import stat
import time

from ..errors import BadValue, NoSuchPool, PoolError
from ..store import folder as folders
from ..store import places
from ..store.directory import Directory
from ..store.places import Place
from ..store.settings import Terms
from . import registry

_LINGER_SECONDS = 2.0  # a keeper stays for a second after its pool's last use


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except (KeyError, OverflowError):
        return str(uid)


def _group_id(group: str) -> int:
    import grp

    try:
        return grp.getgrnam(group).gr_gid
    except (KeyError, ValueError):
        if group.isascii() and group.isdigit() and int(group) < (1 << 32) - 1:
            return int(group)
        raise BadValue(f"bad group {group!r}: there is no such group") from None


def give_name(name: str, group: str) -> None:
    gid, base = _group_id(group), places.chosen() or places.HOST_FOLDER
    path, cannot = f"{base}/{name}", f"cannot create pool {name!r} for the group {group}"
    if places.is_groups(path):
        if (present := os.lstat(path).st_gid) != gid:
            raise PoolError(f"{cannot}: it is for the group {places.group_name(present)}")
        return
    if os.geteuid() and not places.chosen():
        raise PoolError(f"{cannot}: {base} needs root; or set FIFOPOOL_DIR to a shared folder")
    if os.geteuid() and gid not in (os.getegid(), *os.getgroups()):
        raise PoolError(f"{cannot}: you are not in that group")
    if (owner := _owner_of_live_pool(name)) is not None:
        raise PoolError(f"{cannot}: {user_name(owner)} has a live pool of that name; remove it first")
    places.make_folders(base, 0o755)
    if not os.access(base, os.W_OK):
        raise PoolError(f"{cannot}: you may not write to {base}; ask its owner, or choose another FIFOPOOL_DIR")
    with Directory(os.path.realpath(base)) as parent:
        _let_through(parent, gid)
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


def _let_through(parent: Directory, gid: int) -> None:
    """The members need to pass through the folder of all pools, but not to list it."""
    needed = stat.S_IXGRP if parent.info.st_gid == gid else stat.S_IXOTH
    if parent.info.st_uid == os.geteuid() and not parent.info.st_mode & needed:
        os.fchmod(parent.fd, parent.info.st_mode | stat.S_IXGRP | needed)


def _owner_of_live_pool(name: str) -> int | None:
    if base := places.chosen():
        paths = [f"{base}/{name}"]
    else:
        paths = [f"/tmp/{entry}/{name}" for entry in os.listdir("/tmp") if entry.startswith("fifopool-")]
    own = f"{base or places.default()}/{name}"
    if not base or (os.path.lexists(own) and os.lstat(own).st_uid == os.geteuid()):
        try:
            registry.join(name, Terms(), 0).close()  # this finds one that lasts, and ends one that merely lingers
            return os.geteuid()
        except NoSuchPool:
            pass
    give_up = time.monotonic() + _LINGER_SECONDS
    while owners := [owner for owner in map(_owner_if_live, paths) if owner is not None]:
        if time.monotonic() > give_up:
            return owners[0]
        time.sleep(0.1)
    return None


def _owner_if_live(path: str) -> int | None:
    """A pool of either format is live while a keeper, client or job has one of its FIFOs open."""
    try:
        with Directory(path) as parent:
            for name in filter(folders.is_id, parent.names()):
                with parent.enter(name) as folder:
                    fifos = (each for each in folder.names() if folder.is_fifo(each))
                    if any(map(folder.has_reader, fifos)):
                        return parent.info.st_uid
    except PermissionError:
        return os.lstat(path).st_uid
    except OSError:
        pass
    return None


def free_name(place: Place) -> bool:
    """Only root or the folder's owner can do this, and only once the last job of the removed pool has ended."""
    if not place.shared:
        return False
    try:
        os.rmdir(place.path)
    except OSError:
        return False
    return True
