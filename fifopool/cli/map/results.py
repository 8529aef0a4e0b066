"""`--results`: a folder for each job, named after its values as GNU parallel names it."""

from __future__ import annotations

import os
from collections.abc import Iterable
from hashlib import sha256
from itertools import chain

from ...errors import BadValue, PoolError
from ...jobs.history import Stacks
from .output import Output
from .rows import Row

_LONGEST_NAME = 240  # leaves room for a duplicate's count within the kernel's 255 bytes
_LONGEST_PATH = 2000


def _shortened(name: bytes, whole: bytes) -> bytes:
    return name[:200].decode(errors="ignore").encode() + b"\\~" + sha256(whole).hexdigest()[:24].encode()


def _name(value: bytes) -> bytes:
    """One step of a path. Different values give different names, and none is . or .. or has a slash."""
    name = value.replace(b"\\", b"\\\\").replace(b"/", b"\\_").replace(b"\0", b"\\0")
    if name in (b"", b".", b".."):
        return b"\\" + name
    return name if len(name) <= _LONGEST_NAME else _shortened(name, value)


class Results:
    def __init__(self, root: str, names: list[bytes]) -> None:
        if not root or "{" in root or root.endswith((".csv", ".tsv", ".json")):
            raise BadValue(f"bad value {root!r} for --results: name a folder, with no placeholder; it is not a table")
        self._root = os.fsencode(root)
        self._names = [_name(name) for name in names]
        self._order = sorted(range(len(names)), key=names.__getitem__)
        self._seen = Stacks()

    def create(self) -> None:
        os.makedirs(self._root, exist_ok=True)

    def folder(self, row: Row) -> bytes:
        """Call it once for each row, in order: a row that came before gets a count, so that it overwrites nothing."""
        steps = []
        for column in self._order or range(len(row)):
            steps += [self._names[column] if self._names else b"%d" % (column + 1), _name(row[column])]
        path = b"/".join(steps)
        if len(path) > _LONGEST_PATH:
            path = steps[0] + b"/" + _shortened(steps[1], path)
        count = (self._seen.pop(path) or 0) + 1
        self._seen.push(path, count)
        return path if count == 1 else b"%s\\#%d" % (path, count)

    def number(self, folder: bytes) -> int | None:
        """The number in the log of the job whose results are there, if they are whole."""
        try:
            with open(os.path.join(self._root, folder, b"seq"), "rb") as file:
                return int(file.read())
        except (FileNotFoundError, ValueError):
            return None

    def save(self, folder: bytes, number: int, returncode: int, output: Output, note: bytes) -> None:
        """`note` is what we have to add to the job's stderr."""
        path = os.path.join(self._root, folder)
        files: dict[bytes, Iterable[bytes]] = {
            b"stdout": output.out.take(),
            b"stderr": chain(output.err.take(), [note]),
            b"status": [b"%d\n" % (returncode if returncode >= 0 else 128 - returncode)],
            b"seq": [b"%d" % number],
        }
        try:
            os.makedirs(path, exist_ok=True)
            # These two are removed first and written last, so that half of a result never passes for a whole one.
            for name in (b"seq", b"status"):
                if os.path.lexists(old := os.path.join(path, name)):
                    os.unlink(old)
            for name, blocks in files.items():
                with open(os.path.join(path, name), "wb") as file:
                    file.writelines(blocks)
        except OSError as error:
            raise PoolError(f"cannot write the results in {os.fsdecode(path)}: {error.strerror}") from error
