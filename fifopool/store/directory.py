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

_CAUTIOUS = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


class Directory:
    def __init__(self, path: str, fd: int | None = None) -> None:
        self.path = path
        self.fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW) if fd is None else fd
        self.info = os.fstat(self.fd)
        self.shared = self.info.st_mode & 0o2077 == 0o2070  # by a group, and with nobody else

    def __enter__(self) -> Directory:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        fd, self.fd = self.fd, -1
        if fd >= 0:
            os.close(fd)

    def lock(self, deadline: float = float("inf")) -> None:
        """Until `unlock`. Raises FileNotFoundError if the folder was deleted meanwhile."""
        while not linux.try_lock(self.fd):
            if time.monotonic() > deadline:
                raise TimeoutError(f"another process keeps {self.path} locked; it may be stopped")
            time.sleep(0.002)
        if not os.fstat(self.fd).st_nlink:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self.path)

    def unlock(self) -> None:
        fcntl.flock(self.fd, fcntl.LOCK_UN)  # closing is not enough if another thread has forked

    def names(self) -> list[str]:
        fd = os.open(".", os.O_RDONLY, dir_fd=self.fd)  # ours may share its position with other processes
        try:
            return os.listdir(fd)
        finally:
            os.close(fd)

    def has(self, name: str) -> bool:
        return os.access(name, os.F_OK, dir_fd=self.fd, follow_symlinks=False)

    def open(self, name: str, flags: int, kind: int = stat.S_IFREG) -> int:
        try:
            fd = os.open(name, flags | _CAUTIOUS, 0o600, dir_fd=self.fd)
        except OSError as error:
            error.filename = f"{self.path}/{name}"
            raise
        if not self.shared:
            return fd
        info = os.fstat(fd)
        if stat.S_IFMT(info.st_mode) != kind or (info.st_nlink > 1 and kind != stat.S_IFDIR):
            os.close(fd)
            raise OSError(errno.EINVAL, "it is not the file that fifopool made", f"{self.path}/{name}")
        return fd

    def open_fifo(self, name: str, flags: int) -> int:
        return self.open(name, flags, stat.S_IFIFO)

    def open_directory(self, name: str) -> int:
        return self.open(name, os.O_RDONLY | os.O_DIRECTORY, stat.S_IFDIR)

    def _share(self, fd: int, mode: int) -> int:
        if self.shared:  # whatever the umask is
            os.fchmod(fd, mode)
        return fd

    def make_file(self, name: str, flags: int = os.O_RDWR) -> int:
        return self._share(self.open(name, flags | os.O_CREAT | os.O_EXCL), 0o660)

    def make_fifo(self, name: str, flags: int = os.O_RDONLY) -> int:
        os.mkfifo(name, 0o600, dir_fd=self.fd)
        return self._share(self.open_fifo(name, flags), 0o660)

    def make_directory(self, name: str) -> int:
        os.mkdir(name, 0o700, dir_fd=self.fd)
        return self._share(self.open_directory(name), 0o2770)

    def read(self, name: str, most: int = 1 << 24) -> bytes:
        with open(self.open(name, os.O_RDONLY), "rb", buffering=0) as file:
            return file.read(min(most, os.fstat(file.fileno()).st_size))

    def replace(self, name: str, content: bytes, durable: bool = False) -> None:
        """A kill at any point leaves the old content or the new. Only one process may do this at a time."""
        self.remove(draft := f"{name}.new")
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
            inner = Directory(f"{self.path}/{name}", self.open_directory(name))
        except PermissionError:
            return
        with inner:
            if inner.shared == self.shared:  # otherwise someone has moved it here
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
