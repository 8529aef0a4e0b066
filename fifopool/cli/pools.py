"""`create`, `resize`, `remove`, `path` and `shell-path`."""

from __future__ import annotations

import os

from ..core import procs, records, registry
from ..core.life import LASTING
from ..errors import BadValue, PoolError
from .options import JOBS, Command, Option, integer
from .terminal import say

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _create(options: dict[str, Any], words: list[str]) -> int:
    if options["jobs"] is None:
        raise BadValue(f"cannot create pool {words[0]!r}: it needs a limit; add -j LIMIT")
    if "/" in words[0]:
        raise BadValue(f"bad pool name {words[0]!r}: use letters, digits, '.', '_' and '-'")
    registry.join(words[0], options["jobs"]).words[LASTING] = 1
    return 0


def _resize(options: dict[str, Any], words: list[str]) -> int:
    try:
        limit = integer(words[1])
    except ValueError as why:
        raise BadValue(f"bad limit {words[1]!r}: {why}") from None
    registry.resize(registry.join(words[0], None), limit)
    return 0


def _remove(options: dict[str, Any], words: list[str]) -> int:
    registry.remove(registry.join(words[0], None), options["force"])
    return 0


def _path(options: dict[str, Any], words: list[str]) -> int:
    life = registry.join(words[0], options["jobs"])
    if not (life.foreign or life.words[LASTING]):
        records.add_member(life, procs.calling_script())
    say(words[0] if life.foreign else life.classic_pipe)
    return 0


def _shell_path(options: dict[str, Any], words: list[str]) -> int:
    package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    for folder in (package, os.path.dirname(package)):  # installed, or a checkout
        if os.path.exists(path := f"{folder}/shell/fifopool.sh"):
            say(path)
            return 0
    raise PoolError(f"cannot find the shell helper: {package}/shell is missing; install fifopool again")


COMMANDS = {
    "create": Command(
        "create -j LIMIT NAME",
        """
Make a pool that lasts until `fifopool remove` or a reboot, so that its users need not know its limit.

examples:
  fifopool create -j 4 gpus
  fifopool run -p gpus --slot-var CUDA_VISIBLE_DEVICES -- python train.py
""",
        [JOBS],
        range(1, 2),
        _create,
    ),
    "resize": Command(
        "resize NAME LIMIT",
        """
Change a pool's limit. Shrinking ends no job, and 0 pauses the pool.

examples:
  fifopool resize db 0     # pause for maintenance
  fifopool resize db 4
""",
        [],
        range(2, 3),
        _resize,
    ),
    "remove": Command(
        "remove [--force] NAME",
        """
End a pool.

examples:
  fifopool remove gpus
""",
        [Option("-f, --force", "even if it is in use: running jobs go on, and waiting ones fail")],
        range(1, 2),
        _remove,
    ),
    "path": Command(
        "path [-j LIMIT] NAME",
        """
Print the path of a pool's pipe. The pool lasts at least as long as the calling script.

examples:
  exec 9<>"$(fifopool path -j 4 db)" || exit
  read -u 9; { work; echo >&9; } &
""",
        [JOBS],
        range(1, 2),
        _path,
    ),
    "shell-path": Command(
        "shell-path",
        """
Print the path of the bash helper.

examples:
  source "$(fifopool shell-path)"
  fifopool_open -j 4 db
  for table in users orders; do fifopool_spawn dump "$table"; done
  fifopool_wait
""",
        [],
        range(1),
        _shell_path,
    ),
}
