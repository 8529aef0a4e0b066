"""Finding a pool by name or path: joining it, creating it, resizing it and removing it."""

from __future__ import annotations

import os
import stat
import time

from ..errors import BadValue, NoSuchPool, PoolError, whole_number
from ..store import linux, pipe, procs
from . import books, carry, records, standby
from . import life as lives
from .life import BOOT, CARRIED, CLASSIC_PIPE, FIRST, LASTING, LIMIT, MEMBER_MARK, NAMESPACE, UNKNOWN, Life

_NAME_CHARACTERS = frozenset("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-")
_OLD_KEEPER_SECONDS = 0.25


def _own_folder(path: str, create: bool) -> None:
    if create and not os.path.lexists(path):
        os.makedirs(path, 0o700, exist_ok=True)
    found = os.lstat(path)
    if stat.S_ISLNK(found.st_mode):
        why = "it is a symbolic link"
    elif not stat.S_ISDIR(found.st_mode):
        why = "it is not a folder"
    elif found.st_uid != os.geteuid():
        why = f"it belongs to another user (uid {found.st_uid})"
    elif not found.st_mode & stat.S_IWUSR:
        why = "it is not writable"
    else:
        return
    raise PoolError(f"cannot use {path}: {why}; set FIFOPOOL_DIR to a folder of your own")


def base(create: bool) -> str:
    """The folder of this user's pools."""
    chosen = os.environ.get("FIFOPOOL_DIR")
    path = os.path.abspath(chosen or f"/tmp/fifopool-{os.geteuid()}")
    _own_folder(path, create)
    if not chosen and os.stat(path).st_mode & 0o077:
        os.chmod(path, 0o700)
    return os.path.realpath(path)


def names() -> list[str]:
    try:
        return sorted(name for name in os.listdir(base(create=False)) if _NAME_CHARACTERS.issuperset(name))
    except FileNotFoundError:
        return []


def classic_users(life: Life) -> list[int]:
    return [] if life.foreign else procs.openers((f"{life.id}/{CLASSIC_PIPE}",))


def _in_use(life: Life, apart_from: int = 0) -> bool:
    if linux.find_mark(life.state, MEMBER_MARK):
        return True
    for name in records.names(life):
        owned, holds = records.inspect(life, name)
        for hold in holds:
            excused = hold.step == records.MEMBER and hold.pid == apart_from
            if hold.active and (owned or (not excused and records.job_alive(life, hold))):
                return True
    return bool(classic_users(life))


def _current(folder: str) -> Life | None:
    """The folder's life, once the remains of earlier ones are cleared away."""
    for name in os.listdir(folder):
        if not lives.is_id(name):
            continue
        try:
            life = Life(f"{folder}/{name}")
        except FileNotFoundError:
            lives.discard(f"{folder}/{name}")
            continue
        if life.intact() and life.words[BOOT] == lives.boot():
            return life
        life.end()
        life.close()
    return None


def _create(folder: str, limit: int, first: int, unused: Life | None = None) -> Life:
    life = Life.create(folder, limit, first)
    try:
        if life.name:
            root = os.open("/", os.O_RDONLY)
            give_up = time.monotonic() + _OLD_KEEPER_SECONDS  # it needs a moment to see that its pool ended
            while (carried := carry.from_others(root, life, unused)) and time.monotonic() < give_up:
                time.sleep(0.002)
            life.words[CARRIED] = carried
            os.close(root)
        if not life.foreign:
            life.check_capacity(limit)
            books.settle(life)
    except BaseException:
        life.end()
        life.close()
        raise
    return life


def _live(life: Life, limit: int | None) -> Life | None:
    """The life to join in place of the one found, which is ended if nobody needs it."""
    kept, lasting = standby.is_kept(life), life.words[LASTING]
    present, first = life.words[LIMIT], life.words[FIRST]
    if (kept and (lasting or limit == present == first)) or _in_use(life):
        return life
    if kept and life.words[NAMESPACE] != lives.namespace():  # its classic users are out of our sight
        return life
    life.end()
    life.close()
    if not lasting:
        return None if limit is None else _create(life.folder, limit, limit, unused=life)
    life = _create(life.folder, present, first)  # the tokens vanished with the last process
    life.words[LASTING] = 1
    return life


def _enrol(life: Life, limit: int | None) -> None:
    if life.words[NAMESPACE] != lives.namespace() or os.readlink("/proc/self") != str(os.getpid()):
        raise PoolError(
            f"cannot join {life.label}: its recovery runs in another PID namespace, and could not see this process"
        )
    present, first = life.words[LIMIT], life.words[FIRST]
    if limit not in (None, present, first):
        made = f" (it was made with {first})" if first != present else ""
        raise PoolError(
            f"cannot join {life.label} with limit {limit}: its limit is {present}{made}; "
            "leave the limit out, or use `fifopool resize`"
        )
    linux.mark(life.state, MEMBER_MARK)
    standby.ensure_keeper(life)


def _join(folder: str, limit: int | None, anchor: int = -1, only: str | None = None) -> Life:
    """Join the life in `folder`. A limit lets us make one; `only` names the one life that will do."""
    tries = 10
    while True:
        try:
            _own_folder(folder, create=limit is not None and not only)
            with linux.Locked(folder):
                life = _current(folder)
                try:
                    if life and not only:
                        life = _live(life, limit)
                    elif life is None and limit is not None and not only:
                        life = _create(folder, limit, limit)
                    if life is None or only not in (None, life.id):
                        raise FileNotFoundError
                    if life.foreign:
                        life.anchor = os.dup(anchor)
                    _enrol(life, limit)
                    return life
                except BaseException:
                    if life:
                        life.close()
                    elif not os.listdir(folder):
                        os.rmdir(folder)
                    raise
        except FileNotFoundError:
            if only:
                raise NoSuchPool(f"cannot join the pool in {folder}: it was removed or has ended") from None
            if limit is None:
                raise _no_such_pool(os.path.basename(folder)) from None
            tries -= 1  # the keeper of the last life may have taken the empty folder away
            if not tries:
                raise


def _no_such_pool(name: str) -> NoSuchPool:
    return NoSuchPool(f"cannot find pool {name!r}: there is no such pool; a user that gives a limit creates it")


def _life_of(path: str) -> str | None:
    """The life's folder, if this is the path of a managed pool's pipe."""
    folder = path.removesuffix(f"/{CLASSIC_PIPE}").removesuffix("/pipe")
    return folder if folder != path and lives.is_id(os.path.basename(folder)) else None


def _join_pipe(path: str, limit: int | None) -> Life:
    try:
        anchor = os.open(path, os.O_PATH)
    except FileNotFoundError:
        if not _life_of(path):
            raise
        raise NoSuchPool(f"cannot use the pool of {path}: it was removed, or its folder was deleted") from None
    try:
        found = os.fstat(anchor)
        if not stat.S_ISFIFO(found.st_mode):
            raise BadValue(f"cannot use {path} as a pool: it is not a named pipe")
        if life := _life_of(procs.target(os.getpid(), anchor).removesuffix(" (deleted)")):
            return _join(os.path.dirname(life), limit, only=os.path.basename(life))
        if limit is not None:
            raise BadValue(f"cannot give {path} a limit: the script that made the pipe fills it")
        os.close(pipe.connect(anchor))  # fail now if we may not use it
        return _join(f"{base(create=True)}/@pipe-{found.st_dev}-{found.st_ino}", UNKNOWN, anchor)
    finally:
        os.close(anchor)


def join(name: str | None, limit: int | None) -> Life:
    """Join or create a pool. The caller counts as a user of it until the life is closed."""
    if limit is not None:
        whole_number("limit", limit, 1, pipe.MAX_LIMIT)
    try:
        if name is None:
            folder = f"{base(create=True)}/@{os.getpid()}-{os.urandom(4).hex()}"
            return _join(folder, limit or len(os.sched_getaffinity(0)))
        if "/" in name:
            return _join_pipe(name, limit)
        if name in ("", ".", "..") or len(name) > 200 or not _NAME_CHARACTERS.issuperset(name):
            raise BadValue(f"bad pool name {name!r}: use letters, digits, '.', '_' and '-', or a pipe's path")
        try:
            folder = f"{base(create=limit is not None)}/{name}"
        except FileNotFoundError:
            if limit is None:
                raise _no_such_pool(name) from None
            raise
        return _join(folder, limit)
    except OSError as error:
        where = name if name and "/" in name else error.filename or os.environ.get("FIFOPOOL_DIR", "/tmp")
        raise PoolError(f"cannot use {where}: {error.strerror}") from error


def resize(life: Life, limit: int) -> None:
    whole_number("limit", limit, 0, pipe.MAX_LIMIT)
    if life.foreign:
        raise PoolError("cannot resize the pool: it is a script's own pipe, whose limit is unknown")
    life.check_capacity(limit)
    with life.locked():
        if not life.intact():
            raise life.gone()
        life.words[LIMIT] = limit
        books.settle(life)
    life.poke()


def remove(life: Life, force: bool) -> None:
    if life.foreign:
        raise PoolError("cannot remove the pool: it is a script's own pipe")
    with life.locked():
        if not force and _in_use(life, apart_from=procs.calling_script()):
            raise PoolError(f"cannot remove {life.label}: it is in use, by a job or an idle client; add --force")
        life.end()
        if not os.listdir(life.folder):
            os.rmdir(life.folder)
