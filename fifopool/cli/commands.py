"""The table of commands. Each is loaded only when it is used, as imports are most of a short command's time."""

from __future__ import annotations

from .options import Command

ABOUT = "One concurrency limit, shared by the bash and Python jobs of a host."

# The module of each command, and its line in the help. Those with no line are for fifopool's own use.
TABLE = {
    "run": ("run", "run one job under a pool's limit, like flock"),
    "map": ("map.command", "run one job for each input line, like xargs -P"),
    "status": ("status", "show pools, their holders and their waiters"),
    "log": ("log", "show who has held a created pool"),
    "cancel": ("cancel", "stop a job, or turn a waiter away"),
    "create": ("pools", "make a pool that lasts, for yourself or for a group"),
    "resize": ("pools", "change a pool's limit, pause it or drain it"),
    "set": ("pools", "change a pool's settings"),
    "remove": ("pools", "end a pool"),
    "path": ("shell", "print a pool's pipe, for a `read -u 9` script"),
    "shell-path": ("shell", "print the path of the bash helper"),
    "completion": ("completion", "print the completion script for bash or zsh"),
    "man": ("manual", "print the man page"),
    "_names": ("completion", ""),
    "_open": ("shell", ""),
    "_check": ("shell", ""),
    "_bridge": ("shell", ""),
    "_outlast": ("shell", ""),
}


def load(name: str) -> type[Command]:
    found: type[Command] = __import__(f"fifopool.cli.{TABLE[name][0]}", fromlist=["COMMANDS"]).COMMANDS[name]
    return found


def public() -> dict[str, type[Command]]:
    return {name: load(name) for name, (_, text) in TABLE.items() if text}
