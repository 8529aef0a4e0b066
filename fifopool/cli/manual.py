"""The man page, made from the tables of commands and options. A wheel gets it from docs/build_man_page.py."""

from __future__ import annotations

from itertools import groupby

from .. import __version__
from . import commands
from .options import Command
from .terminal import say

_DESCRIPTION = """\
A pool has as many tokens as its limit. A job takes one before it starts, and waits its turn if none is free. The token
comes back when the job ends, even if it is killed. A pool is one user's, unless it is created for a group.

An option that takes SECS also takes a duration: 90s, 30m, 2h or 1d.
SETTINGS are --slots, --rate, --memfree and --load. Like -j, they make a pool or must agree with it."""

_STATUSES = {
    "75": "No token came within --wait, or the wait was cancelled.",
    "124": "The job timed out.",
    "125": "fifopool's own error, with one line on stderr.",
    "126, 127": "The job could not start, or was not found.",
    "128+N": "Signal N ended the job.",
    "others": "For run, the job's own. For map, the number of failed jobs, at most 101.",
}
_ENVIRONMENT = {
    "FIFOPOOL_DIR": "The folder of the pools, in place of all those under FILES.",
    "FIFOPOOL, FIFOPOOL_HOLDS": "A job's pool, and the holds that it may borrow. Keep them in its environment.",
    "FIFOPOOL_SEQ": "In a job of map, its number.",
    "FIFOPOOL_PYTHON": "The Python that the bash helper uses.",
}
_FILES = {
    "/tmp/fifopool-UID": "A user's live pools.",
    "~/.local/state/fifopool": "The settings and history of a user's created pools, by host.",
    "/var/lib/fifopool": "The pools of groups.",
}


def _escaped(text: str) -> str:
    """Text that roff prints as it is, so that options and quotes can be pasted into a shell."""
    for character, name in {"\\": "\\e", "-": "\\-", "'": "\\(aq", "`": "\\(ga", "~": "\\(ti"}.items():
        text = text.replace(character, name)
    return f"\\&{text}"


def _prose(text: str) -> list[str]:
    """Each indented line keeps a line of its own. The others are filled."""
    lines = []
    for paragraph in text.split("\n\n"):
        lines.append(".PP")
        for indented, group in groupby(paragraph.split("\n"), lambda line: line.startswith(" ")):
            if indented:
                lines += [".RS 2", "\n.br\n".join(_escaped(line.strip()) for line in group), ".RE"]
            else:
                lines += map(_escaped, group)
    return lines


def _terms(meanings: dict[str, str]) -> list[str]:
    return [f".TP\n\\fB{_escaped(term)}\\fR\n{_escaped(text)}" for term, text in meanings.items()]


def _section(command: type[Command]) -> list[str]:
    about, _, examples = command.about.strip("\n").partition("\n\nexamples:\n")
    options = {option.spelling: option.text for key, option in command.options().items() if key != "help"}
    title = _escaped(f"fifopool {command.usage}")
    return [".SS", title, *_prose(about), *_terms(options), *_prose(f"Examples:\n{examples}")]


def man_page() -> str:
    summary = commands.ABOUT[0].lower() + commands.ABOUT[1:].rstrip(".")
    lines = [f'.TH FIFOPOOL 1 "" "fifopool {__version__}"', ".nh", ".ad l", ".SH NAME", f"fifopool \\- {summary}"]
    lines += [".SH SYNOPSIS", ".B fifopool", ".I COMMAND", "[options]", ".SH DESCRIPTION", *_prose(_DESCRIPTION)]
    lines.append(".SH COMMANDS")
    for command in commands.public().values():
        lines += _section(command)
    lines += [".SH EXIT STATUS", *_terms(_STATUSES), ".SH ENVIRONMENT", *_terms(_ENVIRONMENT)]
    lines += [".SH FILES", *_terms(_FILES), ".SH SEE ALSO", "flock(1), xargs(1), parallel(1)"]
    return "\n".join(lines)


class ManCommand(Command):
    usage = "man"
    about = """
Print the source of the man page, which an install also puts in share/man.

examples:
  fifopool man | man -l -
"""
    counts = range(1)

    def main(self) -> int:
        say(man_page())
        return 0


COMMANDS = {"man": ManCommand}
