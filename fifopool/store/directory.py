"""Files in a folder that other users may write to.

Anything in such a folder may be a link to a file of ours elsewhere. So every name is opened relative
to the folder's descriptor, no link is followed, and what was opened is checked before it is used.
"""

from __future__ import annotations

import errno
import fcntl
import os
import stat
import time

from . import linux

DRAFT = ".new"  # ends the name of a file until it is complete
_CAUTIOUS = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


def is_shared(mode: int) -> bool:
    """Whether this is the mode of a folder that is open to a group, and to nobody else."""
    return stat.S_ISDIR(mode) and mode & 0o2077 == 0o2070


class _Lock:
    def __init__(self, fd: int) -> None:
        self._fd = fd

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        fcntl.flock(self._fd, fcntl.LOCK_UN)  # closing is not enough if another thread has forked


class Directory:
    def __init__(self, path: str, fd: int | None = None) -> None:
        self.path = path
        self.fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW) if fd is None else fd
        self.info = os.fstat(self.fd)
        self.shared = is_shared(self.info.st_mode)

    def __enter__(self) -> Directory:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        fd, self.fd = self.fd, -1
        if fd >= 0:
            os.close(fd)

    def locked(self, deadline: float) -> _Lock:
        """For a `with` block. Raises FileNotFoundError if the folder was deleted meanwhile."""
        while not linux.try_lock(self.fd):
            if time.monotonic() > deadline:
                raise TimeoutError(f"another process keeps {self.path} locked; it may be stopped")
            time.sleep(0.002)
        if not os.fstat(self.fd).st_nlink:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self.path)
        return _Lock(self.fd)

    def names(self) -> list[str]:
        fd = os.open(".", os.O_RDONLY, dir_fd=self.fd)  # ours may share its position with other processes
        try:
            return os.listdir(fd)
        finally:
            os.close(fd)

    def has(self, name: str) -> bool:
        return os.access(name, os.F_OK, dir_fd=self.fd, follow_symlinks=False)

    def is_fifo(self, name: str) -> bool:
        try:
            return stat.S_ISFIFO(os.lstat(name, dir_fd=self.fd).st_mode)
        except FileNotFoundError:
            return False

    def open(self, name: str, flags: int, kind: int = stat.S_IFREG) -> int:
        try:
            fd = os.open(name, flags | _CAUTIOUS, 0o600, dir_fd=self.fd)
        except OSError as error:
            error.filename = f"{self.path}/{name}"
            raise
        if self.shared and not self._is_genuine(os.fstat(fd), flags, kind):
            os.close(fd)
            raise OSError(errno.EINVAL, "it is not the file that fifopool made", f"{self.path}/{name}")
        return fd

    def _is_genuine(self, info: os.stat_result, flags: int, kind: int) -> bool:
        """A member can link or move another user's file in here. So write only what any member could write."""
        if stat.S_IFMT(info.st_mode) != kind or (info.st_nlink > 1 and kind != stat.S_IFDIR):
            return False
        if kind == stat.S_IFREG and flags & (os.O_WRONLY | os.O_RDWR) and not flags & os.O_EXCL:
            return info.st_gid == self.info.st_gid and bool(info.st_mode & stat.S_IWGRP)
        return True

    def open_fifo(self, name: str, flags: int) -> int:
        return self.open(name, flags, stat.S_IFIFO)

    def enter(self, name: str) -> Directory:
        """A folder in this one. In a shared folder, it must be shared with the same group."""
        inner = Directory(f"{self.path}/{name}", self.open(name, os.O_RDONLY | os.O_DIRECTORY, stat.S_IFDIR))
        if self.shared and not (inner.shared and inner.info.st_gid == self.info.st_gid):
            inner.close()
            raise OSError(errno.EINVAL, "it is not the folder that fifopool made", inner.path)
        return inner

    def _with_mode(self, fd: int, private: int, shared: int) -> int:
        """Undo what the umask took away."""
        os.fchmod(fd, shared if self.shared else private)
        return fd

    def make_file(self, name: str, flags: int = os.O_RDWR) -> int:
        return self._with_mode(self.open(name, flags | os.O_CREAT | os.O_EXCL), 0o600, 0o660)

    def make_fifo(self, name: str, flags: int = os.O_RDONLY) -> int:
        os.mkfifo(name, 0o600, dir_fd=self.fd)
        return self._with_mode(self.open_fifo(name, flags), 0o600, 0o660)

    def make_directory(self, name: str) -> int:
        os.mkdir(name, 0o700, dir_fd=self.fd)
        return self._with_mode(self.open(name, os.O_RDONLY | os.O_DIRECTORY, stat.S_IFDIR), 0o700, 0o2770)

    def read(self, name: str, most: int = 1 << 24) -> bytes:
        with open(self.open(name, os.O_RDONLY), "rb", buffering=0) as file:
            return file.read(min(most, os.fstat(file.fileno()).st_size))

    def replace(self, name: str, content: bytes, durable: bool = False) -> None:
        """A kill at any point leaves the old content or the new. Only one process may do this at a time."""
        self.remove(draft := name + DRAFT)
        fd = self.make_file(draft)
        try:
            linux.write_all(fd, content)
            if durable:
                os.fsync(fd)
        except OSError as error:
            self.remove(draft)
            raise OSError(error.errno, error.strerror, f"{self.path}/{name}") from None
        finally:
            os.close(fd)
        self.rename(draft, name)
        if durable:
            os.fsync(self.fd)

    def rename(self, old: str, new: str) -> None:
        os.rename(old, new, src_dir_fd=self.fd, dst_dir_fd=self.fd)

    def remove(self, name: str) -> None:
        """Delete a file, or a folder with its files, as far as we may."""
        try:
            try:
                os.unlink(name, dir_fd=self.fd)
            except IsADirectoryError:
                self._empty(name)
                os.rmdir(name, dir_fd=self.fd)
        except OSError:
            pass

    def _empty(self, name: str) -> None:
        try:
            inner = self.enter(name)
        except OSError:  # it is not ours to empty
            return
        with inner:
            for each in inner.names():
                inner.remove(each)

    def has_reader(self, name: str) -> bool:
        """Whether any process, of any user or namespace, has this FIFO open for reading."""
        try:
            os.close(self.open_fifo(name, os.O_WRONLY))
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
                raise
            return False
        return True
