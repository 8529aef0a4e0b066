"""Choosing the command, and turning errors into one line and status 125."""

from __future__ import annotations

import gc
import os
import sys

from .. import __version__
from ..errors import BadValue, PoolError, TurnedAway
from ..store import procs
from ..store.linux import signals
from . import commands, terminal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

_EXAMPLES = """\
examples:
  fifopool run -p db -j 2 -- ./nightly-report.sh
  fifopool map -p web -j 200 curl -sSO {} < urls.txt
  fifopool status web --watch
  source "$(fifopool shell-path)"

`fifopool COMMAND --help` has the options. `fifopool --version` prints the version."""


def _help() -> str:
    rows = "\n".join(f"  {name:<11} {text}" for name, (_, text) in commands.TABLE.items() if text)
    return f"usage: fifopool COMMAND [options]\n\n{commands.ABOUT}\n\ncommands:\n{rows}\n\n{_EXAMPLES}"


def _dispatch(arguments: list[str]) -> int:
    name = arguments[0] if arguments else ""
    if name == "_keeper":
        from ..keeper import main as keeper

        keeper.main(*arguments[1:])
    elif name == "_window":
        from .map import tmux

        return tmux.main(arguments[1:])
    elif name == "help" and arguments[1:2] and arguments[1] in commands.TABLE:
        terminal.say(commands.load(arguments[1]).help_text())
    elif name in ("-h", "--help", "help"):
        terminal.say(_help())
    elif name in ("-V", "--version"):
        terminal.say(f"fifopool {__version__}")
    elif name in commands.TABLE:
        command = commands.load(name)(arguments[1:])
        if not command.help:
            return command.main()
        terminal.say(command.help_text())
    else:
        what = f"bad command {name!r}: there is no such command" if name else "no command given"
        raise BadValue(f"{what}; see `fifopool --help`")
    return 0


def _undo_python() -> None:
    """Put back what Python changed at its start, and what would mislead us, before jobs inherit it."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:  # or a pipe of ours could become stdout
        pass
    os.close(fd)
    if signals.getsignal(signals.SIGINT) != signals.SIG_IGN:
        signals.signal(signals.SIGINT, signals.SIG_DFL)
    signals.signal(signals.SIGCHLD, signals.SIG_DFL)
    if "LC_CTYPE" in os.environ:  # Python sets it when the locale is C
        if b"\0LC_CTYPE=" not in b"\0" + procs.read(os.getpid(), "environ"):
            del os.environ["LC_CTYPE"]


def main() -> NoReturn:
    try:
        gc.set_threshold(100_000)  # little here makes cycles, and looking for them slows each import
        _undo_python()
        status = _dispatch(sys.argv[1:])
    except BrokenPipeError:
        terminal.die_by(signals.SIGPIPE)
    except (PoolError, TimeoutError) as error:
        terminal.complain(str(error))
        status = 75 if isinstance(error, TurnedAway) else 125
    except OSError as error:
        terminal.complain(f"cannot use {error.filename}: {error.strerror}" if error.filename else f"failed: {error}")
        status = 125
    os._exit(status)  # nothing is buffered, and tearing Python down takes milliseconds
