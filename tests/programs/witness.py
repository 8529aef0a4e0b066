"""A judge of "never over" that owes nothing to fifopool: a running job holds one kernel lock per unit of weight.

As a program: witness.py WEIGHT SECONDS
"""

import fcntl
import os
import sys
import time

FOLDER = os.environ["WORLD"] + "/witness"
_EXITING = 4


def _open(name, flags=0):
    """Jobs may be of any user."""
    mask = os.umask(0)
    try:
        return os.open(f"{FOLDER}/{name}", os.O_RDWR | os.O_CREAT | flags, 0o666)
    finally:
        os.umask(mask)


def note(name, text):
    with open(_open(name, os.O_APPEND), "a") as file:
        file.write(text)


def _namespace():
    return os.stat("/proc/self/ns/pid").st_ino


def _dying(pid):
    """A killed process may lose its token an instant before the kernel drops its other locks."""
    try:
        with open(f"/proc/{pid}/stat") as file:
            return bool(int(file.read().rpartition(")")[2].split()[6]) & _EXITING)
    except OSError:
        return True


def _lock(name, patience=0):
    fd = _open(name)
    for tries in range(2000):
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.pwrite(fd, b"%10d %10d %-20s" % (os.getpid(), _namespace(), os.environb.get(b"CLIENT", b"")), 0)
            return fd
        except BlockingIOError:
            pid, namespace = map(int, os.pread(fd, 21, 0).split() or (0, 0))
            # We cannot see whether a process of another namespace is dying, so if all else is taken it gets a moment.
            if not (_dying(pid) if namespace == _namespace() else tries < patience):
                break
            time.sleep(0.001)
    os.close(fd)
    return None


def _seated():
    found = []
    for seat in range(int(os.environ["SEATS"])):
        with open(f"{FOLDER}/seat{seat}") as file:
            found.append(" ".join(file.read().split()))
    return found


def enter(weight, slots=()):
    held = []
    with open(_open("door"), "a") as door:
        fcntl.flock(door, fcntl.LOCK_EX)  # so that no seat is taken behind our back while we look
        for patience in (0, 2):
            for seat in range(int(os.environ["SEATS"])):
                if len(held) < weight and (fd := _lock(f"seat{seat}", patience)) is not None:
                    held.append(fd)
                    note("peak", f"{seat + 1}\n")
        if len(held) < weight:
            note("faults", f"over: {os.environ.get('CLIENT')} beside {_seated()}\n")
        for slot in slots:
            if (fd := _lock(f"slot{slot}", 2)) is None:
                note("faults", f"slot {slot} twice: {os.environ.get('CLIENT')}\n")
            else:
                held.append(fd)
    note("jobs", f"{os.environ.get('CLIENT')}\n")
    return held


def leave(held):
    for fd in held:
        os.close(fd)


def work(weight, seconds, slots=()):
    held = enter(weight, slots)
    time.sleep(seconds)
    leave(held)


if __name__ == "__main__":
    work(int(sys.argv[1]), float(sys.argv[2]), [slot for slot in os.environ.get("SLOTS", "").split(",") if slot])
