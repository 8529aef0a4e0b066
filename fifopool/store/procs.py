"""What /proc says about other processes. Any of them may vanish at any moment, or be hidden from us."""

from __future__ import annotations

import os
import select
import time

TICK = 1 / os.sysconf("SC_CLK_TCK")  # the precision of a start time
_EXITING, _FORKED_WITHOUT_EXEC, _KERNEL_THREAD = 0x4, 0x40, 0x200000
_SHELLS = ("sh", "bash", "dash", "ash", "zsh", "ksh", "mksh", "busybox")


def now() -> float:
    """The clock of start times, which all processes of a host share."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def read_file(path: str) -> bytes:
    """Empty if the file is gone or private."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""


def read(pid: int | str, name: str) -> bytes:
    return read_file(f"/proc/{pid}/{name}")


def link(pid: int | str, name: str) -> str:
    try:
        return os.readlink(f"/proc/{pid}/{name}")
    except OSError:
        return ""


# Under `unshare --pid` with no new /proc, its numbers are not the ones that `kill` takes, so we do without.
USABLE = os.path.realpath("/proc/self") == f"/proc/{os.getpid()}"


def pids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()} if USABLE else set()


def namespace(pid: int | str = "self") -> int:
    """Tells apart the PID namespaces and the boots in which a pid may have been noted. 0 if unknown."""
    boot = read_file("/proc/sys/kernel/random/boot_id")[:7] or b"0"
    inode = link(pid, "ns/pid").removeprefix("pid:[").removesuffix("]")
    return int(boot, 16) << 32 | int(inode) if inode else 0


def view() -> int:
    """Equal for two processes that can inspect the same others, which takes one namespace, user and group."""
    return hash((namespace(), os.geteuid(), os.getegid(), USABLE)) & (1 << 62) - 1


class Process:
    """One reading of /proc/PID/stat. `state` is '' if the process cannot be seen."""

    def __init__(self, pid: int) -> None:
        head, _, tail = (read(pid, "stat") if USABLE else b"").rpartition(b")")
        state, parent, group, session, _, _, flags, *rest = tail.split() or [b"", *[b"0"] * 19]
        threads, _, started = rest[10:13]
        self.pid, self.name, self.state = pid, head.partition(b"(")[2], state.decode()
        self.parent, self.group, self.session = int(parent), int(group), int(session)
        self.started = int(started) * TICK
        self.forked = bool(int(flags) & _FORKED_WITHOUT_EXEC)
        leaving = self.state in ("Z", "X") or bool(int(flags) & _EXITING)
        self.ended = leaving and int(threads) <= 1  # a zombie may still have threads
        self.runs = bool(self.state) and not self.ended and not int(flags) & _KERNEL_THREAD

    def still_runs(self) -> bool:
        again = Process(self.pid)
        return again.runs and again.started == self.started


def alive(pid: int, noted: float = float("inf")) -> bool:
    """Whether the process that had this pid at the time `noted` lives. A later one may have got the same pid."""
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:
        pass
    process = Process(pid)
    return not process.ended and process.started <= noted


def command(pid: int | str) -> str:
    return os.fsdecode(read(pid, "cmdline").rstrip(b"\0").replace(b"\0", b" "))


def owner(pid: int) -> int | None:
    words = read(pid, "status").partition(b"\nUid:")[2].split(None, 1)
    return int(words[0]) if words else None


def is_shell(pid: int) -> bool:
    return os.path.basename(link(pid, "exe") or command(pid).partition(" ")[0]).lstrip("-").split(" ")[0] in _SHELLS


def readable_files(pid: int, wanted: tuple[str, ...]) -> dict[int, str] | None:
    """The descriptors open for reading whose path has one of these parts. None if we may not look."""
    found = {}
    try:
        for fd in os.listdir(f"/proc/{pid}/fd"):
            try:
                path = os.readlink(f"/proc/{pid}/fd/{fd}")
                if any(part in path for part in wanted) and os.lstat(f"/proc/{pid}/fd/{fd}").st_mode & 0o400:
                    found[int(fd)] = path
            except FileNotFoundError:
                pass
    except PermissionError:
        return None
    except (FileNotFoundError, ProcessLookupError):
        pass
    return found


def calling_script() -> int:
    """The process that runs us and reads our output, above any subshell or wrapper in between.

    It is 0 if init has adopted us. Init never ends, so a bridge that was made for it would keep a token for ever.
    """
    output = link("self", "fd/1")
    pid = os.getppid()
    while True:
        process = Process(pid)
        relays = output.startswith("pipe:") and link(pid, "fd/1") == output
        if process.parent < 1 or not (relays or (process.forked and is_shell(pid))):
            break
        pid = process.parent
    reader = select.poll()
    reader.register(1, 0)
    if reader.poll(0):  # the script has been killed, and we have found whoever adopts orphans
        raise BrokenPipeError
    return 0 if pid == 1 and process.session != os.getsid(0) else pid
