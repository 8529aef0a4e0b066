"""What /proc says about other processes. Any of them may vanish at any moment."""

from __future__ import annotations

import os

HOLDS_VARIABLE = "FIFOPOOL_HOLDS"
_FORKED_WITHOUT_EXEC = 0x40


def pids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()}


def read(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""


def target(pid: int, fd: int | str) -> str:
    """The name under which a process opened a descriptor, or ''."""
    try:
        return os.readlink(f"/proc/{pid}/fd/{fd}")
    except OSError:
        return ""


class Stat:
    """A process's state letter, parent and start time. `state` is '' if it cannot be seen."""

    def __init__(self, pid: int) -> None:
        fields = read(pid, "stat").rpartition(b")")[2].split() or [b"", *[b"0"] * 19]
        self.state = fields[0].decode()
        self.parent = int(fields[1])
        self.subshell = bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)
        self.started = int(fields[19])
        self.ended = self.state in ("Z", "X") and int(fields[17]) <= 1  # a zombie may still have threads


def alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return not Stat(pid).ended


def command(pid: int) -> str:
    return read(pid, "cmdline").rstrip(b"\0").replace(b"\0", b" ").decode(errors="replace")


def holds_of(pid: int) -> set[str]:
    """The ids of the holds that a process was started under, from its environment."""
    value = (b"\0" + read(pid, "environ")).partition(f"\0{HOLDS_VARIABLE}=".encode())[2].partition(b"\0")[0]
    return set(value.decode(errors="replace").replace(",", " ").split())


def has_open(pid: int, names: tuple[str, ...]) -> bool:
    try:
        targets = "\0".join(target(pid, fd) for fd in os.listdir(f"/proc/{pid}/fd"))
        return any(name in targets for name in names)
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return False


def openers(names: tuple[str, ...]) -> list[int]:
    """The processes with a descriptor whose path contains one of these names. This is slow."""
    found: list[int] = []
    seen: set[int] = set()
    # A process can hand its descriptor to a new child and exit while we look, so look at newcomers too.
    for _ in range(20):
        new = pids() - seen
        found += [pid for pid in sorted(new) if has_open(pid, names)]
        if found or not new:
            break
        seen |= new
    return found


def calling_script() -> int:
    """The process that runs us and reads our output, above any subshell or wrapper in between."""
    output = target(os.getpid(), 1)
    pid = os.getppid()
    while True:
        stat = Stat(pid)
        relays = output.startswith("pipe:") and target(pid, 1) == output
        shell = command(pid).partition(" ")[0].endswith("sh")
        if stat.parent <= 1 or not (relays or (stat.subshell and shell)):
            return pid
        pid = stat.parent
