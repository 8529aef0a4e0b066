"""`create`, `resize`, `remove`, `path` and `shell-path`."""

from __future__ import annotations

import os

from ..core import records, registry
from ..core.life import LASTING
from ..errors import BadValue, PoolError
from ..store import procs
from .options import Command, flag, integer
from .shared import Limited
from .terminal import say


class CreateCommand(Limited):
    usage = "create -j LIMIT NAME"
    about = """
Make a pool that lasts until `fifopool remove` or a reboot, so that its users need not know its limit.

examples:
  fifopool create -j 4 gpus
  fifopool run -p gpus --slot-var CUDA_VISIBLE_DEVICES -- python train.py
"""
    counts = range(1, 2)

    def main(self) -> int:
        if self.jobs is None:
            raise BadValue(f"cannot create pool {self.words[0]!r}: it needs a limit; add -j LIMIT")
        if "/" in self.words[0]:
            raise BadValue(f"bad pool name {self.words[0]!r}: use letters, digits, '.', '_' and '-'")
        registry.join(self.words[0], self.jobs).words[LASTING] = 1
        return 0


class ResizeCommand(Command):
    usage = "resize NAME LIMIT"
    about = """
Change a pool's limit. Shrinking ends no job, and 0 pauses the pool.

examples:
  fifopool resize db 0     # pause for maintenance
  fifopool resize db 4
"""
    counts = range(2, 3)

    def main(self) -> int:
        try:
            limit = integer(self.words[1])
        except ValueError as why:
            raise BadValue(f"bad limit {self.words[1]!r}: {why}") from None
        registry.resize(registry.join(self.words[0], None), limit)
        return 0


class RemoveCommand(Command):
    usage = "remove [--force] NAME"
    about = """
End a pool.

examples:
  fifopool remove gpus
"""
    counts = range(1, 2)

    force = flag("-f, --force", "even if it is in use: running jobs go on, and waiting ones fail")

    def main(self) -> int:
        registry.remove(registry.join(self.words[0], None), self.force)
        return 0


class PathCommand(Limited):
    usage = "path [-j LIMIT] NAME"
    about = """
Print the path of a pool's pipe. The pool lasts at least as long as the calling script.

examples:
  exec 9<>"$(fifopool path -j 4 db)" || exit
  read -u 9; { work; echo >&9; } &
"""
    counts = range(1, 2)

    def main(self) -> int:
        life = registry.join(self.words[0], self.jobs)
        if not (life.foreign or life.words[LASTING]):
            records.add_member(life, procs.calling_script())
        say(self.words[0] if life.foreign else life.classic_pipe)
        return 0


class ShellPathCommand(Command):
    usage = "shell-path"
    about = """
Print the path of the bash helper.

examples:
  source "$(fifopool shell-path)"
  fifopool_open -j 4 db
  for table in users orders; do fifopool_spawn dump "$table"; done
  fifopool_wait
"""
    counts = range(1)

    def main(self) -> int:
        package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
        for folder in (package, os.path.dirname(package)):  # installed, or a checkout
            if os.path.exists(path := f"{folder}/shell/fifopool.sh"):
                say(path)
                return 0
        raise PoolError(f"cannot find the shell helper: {package}/shell is missing; install fifopool again")


COMMANDS = {
    "create": CreateCommand,
    "resize": ResizeCommand,
    "remove": RemoveCommand,
    "path": PathCommand,
    "shell-path": ShellPathCommand,
}
