"""What the host has to give: CPUs, memory, and how many processes want a CPU now."""

from __future__ import annotations

import os

from . import procs


def cpus() -> int:
    """The CPUs that this process may use, within the quota of its cgroup."""
    allowed = len(os.sched_getaffinity(0))
    return min(allowed, cpu_quota(os.fsdecode(procs.read("self", "cgroup")), "/sys/fs/cgroup") or allowed)


def cpu_quota(membership: str, mount: str) -> int | None:
    """The least quota, in CPUs rounded up, of the cgroups in the text of a /proc/PID/cgroup and of those above them."""
    quotas = []
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)  # version 2 of cgroups names no controllers
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        folder = f"{mount}/{controllers}"
        for part in path.rstrip("/").split("/"):
            folder += f"/{part}"
            words = b" ".join(procs.read_file(f"{folder}/{name}") for name in names).split()
            if len(words) == 2 and words[0].isdigit():
                quota, period = map(int, words)
                quotas.append((quota + period - 1) // period)
    return min(quotas, default=None)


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
