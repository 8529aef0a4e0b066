"""Where the pool of a name is kept."""

from __future__ import annotations

import os
import stat

from ..errors import BadValue, PoolError
from .directory import Directory, is_shared
from .folder import SETTINGS
from .settings import Settings

HOST_FOLDER = "/var/lib/fifopool"
_NAME_CHARACTERS = frozenset("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-")


def check_name(name: str) -> None:
    if name in ("", ".", "..") or len(name) > 200 or not _NAME_CHARACTERS.issuperset(name):
        raise BadValue(f"bad pool name {name!r}: use letters, digits, '.', '_' and '-'")


def chosen() -> str | None:
    path = os.environ.get("FIFOPOOL_DIR")
    return os.path.abspath(os.path.expanduser(path)) if path else None  # cron and systemd expand no ~


def default() -> str:
    return f"/tmp/fifopool-{os.geteuid()}"


def _home() -> str:
    """Under `sudo -E` or `su`, $HOME is another user's, who must not choose where root writes."""
    home = os.path.expanduser("~")
    if os.geteuid() == 0 and os.path.exists(home) and os.stat(home).st_uid != 0:
        return os.path.expanduser("~root")
    return home


def _saved_default() -> str:
    """By host, as a home folder may be shared over the network."""
    return f"{_home()}/.local/state/fifopool/{os.uname().nodename}"


def make_folders(path: str, mode: int) -> None:
    """Make a folder and its missing parents, all with this mode whatever the umask is."""
    if os.path.lexists(path):
        return
    make_folders(os.path.dirname(os.path.abspath(path)), mode)
    try:
        os.mkdir(path, mode)
    except FileExistsError:
        return
    with Directory(path) as made:
        os.fchmod(made.fd, mode)


def own_folder(path: str, create: bool) -> str:
    """Refuse a folder that another user could change under us. Returns its real path."""
    if create:
        make_folders(path, 0o700)
    try:
        found = os.lstat(path)
    except FileNotFoundError:
        return path
    if stat.S_ISLNK(found.st_mode):
        why = "it is a symbolic link"
    elif not stat.S_ISDIR(found.st_mode):
        why = "it is not a folder"
    elif found.st_uid != os.geteuid():
        why = f"it belongs to another user (uid {found.st_uid})"
    elif not found.st_mode & stat.S_IWUSR:
        why = "it is not writable"
    else:
        if path == default() and found.st_mode & 0o077:
            os.chmod(path, 0o700)
        return os.path.realpath(path)
    raise PoolError(f"cannot use {path}: {why}; set FIFOPOOL_DIR to a folder of your own")


def _is_safe(path: str) -> bool:
    """Whether no other user can change what is in this folder. We would make a missing one so."""
    try:
        found = os.stat(path)
    except OSError:
        return True
    return found.st_uid == os.geteuid() and not found.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def scratch() -> str:
    """A folder of this user's for what no other program has to find.

    Anyone can take the usual name in /tmp first, and that must not keep a member from a group's pool.
    """
    base = chosen()
    try:
        return own_folder(base if base and _is_safe(base) else default(), create=True)
    except PoolError:
        pass
    others = (f"/tmp/{name}" for name in _listed("/tmp"))
    for path in sorted(path for path in others if path.startswith(f"{default()}.")):
        try:
            return own_folder(path, create=True)
        except PoolError:
            pass
    return own_folder(f"{default()}.{os.urandom(6).hex()}", create=True)


def is_groups(path: str) -> bool:
    try:
        return is_shared(os.lstat(path).st_mode)
    except OSError:
        return False


def _listed(path: str) -> list[str]:
    try:
        return [name for name in os.listdir(path) if _NAME_CHARACTERS.issuperset(name)]
    except (FileNotFoundError, PermissionError):
        return []


def group_name(gid: int) -> str:
    import grp

    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return str(gid)


class Place:
    """`path` has the pool's live folder. `saved` has its settings and history, if it lasts."""

    def __init__(self, path: str, saved: str | None = None, shared: bool = False) -> None:
        self.path, self.saved, self.shared = path, saved or path, shared
        self.name = os.path.basename(path)
        self.is_private = self.name.startswith("@")

    @classmethod
    def named(cls, name: str, create: bool = False) -> Place:
        check_name(name)
        base = chosen()
        # In the host's folder even a wrong mode must lead to an error, and not to a second pool.
        if is_groups(f"{base}/{name}") if base else os.path.lexists(f"{HOST_FOLDER}/{name}"):
            return cls(f"{os.path.realpath(base or HOST_FOLDER)}/{name}", shared=True)
        if base:
            return cls(f"{own_folder(base, create)}/{name}")
        saved = f"{_saved_default()}/{name}"
        path = f"{own_folder(default(), create or os.path.exists(f'{saved}/{SETTINGS}'))}/{name}"
        return cls(path, saved)

    @classmethod
    def private(cls, name: str) -> Place:
        base = chosen() or default()
        serves_group = not _is_safe(base) and any(is_groups(f"{base}/{each}") for each in _listed(base))
        return cls(f"{scratch() if serves_group else own_folder(base, True)}/@{name}")

    @classmethod
    def at(cls, path: str) -> Place:
        """The place that a live folder was found in."""
        base, name = os.path.split(path)
        if base == os.path.realpath(default()) and not chosen():
            return cls(path, f"{_saved_default()}/{name}")
        return cls(path, shared=is_groups(path))

    def open(self, create: bool) -> Directory:
        if not self.shared:
            own_folder(self.path, create)
        try:
            directory = Directory(self.path)
        except PermissionError:
            group = group_name(os.lstat(self.path).st_gid)
            raise PoolError(
                f"cannot join pool {self.name!r}: it is for the group {group}, and you are not in it"
            ) from None
        if self.shared and not directory.shared:
            directory.close()
            raise PoolError(f"cannot use {self.path}: the folder of a group's pool must have mode 2770")
        if not directory.shared and directory.info.st_uid != os.geteuid():
            directory.close()
            raise PoolError(f"cannot use {self.path}: it was replaced by another user's folder")
        return directory

    def open_saved(self, create: bool) -> Directory:
        if self.saved == self.path:
            return self.open(create)
        if create:
            make_folders(self.saved, 0o700)
        return Directory(os.path.realpath(self.saved))

    def read_settings(self) -> Settings | None:
        """Those of a pool that lasts."""
        try:
            with self.open_saved(create=False) as saved:
                return Settings.read(saved)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except PermissionError:
            if self.saved == self.path or os.path.exists(f"{self.saved}/{SETTINGS}"):
                raise
            return None  # a service may have no home folder that it can enter

    def save_settings(self, settings: Settings) -> None:
        with self.open_saved(create=True) as saved:
            settings.write(saved, durable=True)


def names() -> list[str]:
    """Every name that may have a pool for this user."""
    base = chosen()
    shared = base or HOST_FOLDER
    found = {name for name in _listed(shared) if is_groups(path := f"{shared}/{name}") and os.access(path, os.R_OK)}
    if not (base and found and os.stat(base).st_uid != os.geteuid()):
        own = _listed(own_folder(base or default(), create=False)) + ([] if base else _listed(_saved_default()))
        found.update(name for name in own if not is_groups(f"{shared}/{name}"))
    return sorted(found)
