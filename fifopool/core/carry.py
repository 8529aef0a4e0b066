"""Tokens still out from an earlier life of a pool, which a new life must leave unminted.

Jobs run on when their pool is removed or its folder is deleted, and no file is left to say so.
So each keeper marks as many bytes of the root directory as its life has tokens, at a place that
the pool's path decides. That lives in the kernel alone, and vanishes with the keeper.
"""

from __future__ import annotations

import os

from ..store import linux
from .life import PREFIX, Life

_LIFE_SPAN = 1 << 16
_POOL_SPAN = 1 << 34
_POOLS = 268435399  # a prime that keeps every place below 2**62


def _pool_place(life: Life) -> int:
    # The same path is another folder in another mount namespace, as under systemd's PrivateTmp.
    key = os.fsencode(f"{os.stat('/proc/self/ns/mnt').st_ino}{life.folder}")
    return int.from_bytes(key, "big") % _POOLS * _POOL_SPAN


def _life_place(life: Life) -> int:
    return _pool_place(life) + int(life.id[len(PREFIX) :], 16) * _LIFE_SPAN % _POOL_SPAN


def publish(fd: int, life: Life, tokens: int) -> None:
    place = _life_place(life)
    tokens = min(max(0, tokens), _LIFE_SPAN - 1)
    if tokens:
        linux.mark(fd, place, tokens)
    linux.unmark(fd, place + tokens, _LIFE_SPAN - tokens)


def from_others(fd: int, life: Life, unused: Life | None = None) -> int:
    """The tokens of other lives, but for one that is known to have had no jobs when it ended."""
    ignored = _life_place(unused) if unused else -1

    def marked(start: int, end: int) -> int:
        found = linux.find_mark(fd, start, end - start) if start < end else None
        return found[1] * (found[0] != ignored) + marked(start, found[0]) + marked(sum(found), end) if found else 0

    place = _pool_place(life)
    return marked(place, place + _POOL_SPAN)
