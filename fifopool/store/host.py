"""What the host has to give: CPUs, memory, and how many processes want a CPU now."""

from __future__ import annotations

import os

from . import procs


def cpus() -> int:
    """The CPUs that this process may use, within the quota of its cgroup and of those above it."""
    found = len(os.sched_getaffinity(0))
    for line in os.fsdecode(procs.read("self", "cgroup")).splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        top = f"/sys/fs/cgroup/{controllers}"
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        parts = path.rstrip("/").split("/")
        for depth in range(len(parts)):
            words = b" ".join(procs.read_file("/".join((top, *parts[1 : depth + 1], name))) for name in names).split()
            if len(words) == 2 and words[0].isdigit():
                found = min(found, -(-int(words[0]) // int(words[1])))
    return found


def total_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")


def available_memory() -> int:
    if words := procs.read_file("/proc/meminfo").partition(b"MemAvailable:")[2].split(None, 1):
        return int(words[0]) * 1024
    return os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGESIZE")  # /proc is mounted with subset=pid


def runnable() -> int:
    """The processes that run or wait for a CPU, apart from this one."""
    if words := procs.read_file("/proc/loadavg").split():
        return int(words[3].partition(b"/")[0]) - 1
    return sum(procs.Process(pid).state == "R" for pid in procs.pids()) - 1
