"""Ways to time one contestant. Each runs in a process of its own."""

import os
import subprocess
import sys
import time
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).resolve().parents[2]
HELPER = f"source {ROOT}/shell/fifopool.sh; "


def shell(script, per=1, inline=False):
    """Seconds for a whole bash script, start-up included. It is a file, or with `inline` an argument of `bash -c`."""

    def measure():
        path = Path(os.environ["FIFOPOOL_DIR"] + ".sh")
        path.write_text(script)
        argv = ["bash", "-c", script] if inline else ["bash", path]
        began = time.perf_counter()
        subprocess.run(argv, check=True, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
        return (time.perf_counter() - began) / per

    return measure


def python(setup, timed, per=1):
    """Seconds for `timed`, in a new interpreter that has run `setup`."""
    parts = ["import os, time", "def echo(x): return x", setup, "def timed():"]
    parts += ["    " + line for line in dedent(timed).strip().splitlines()]
    parts += [f"began = time.perf_counter(); timed(); print((time.perf_counter() - began) / {per})"]
    return printed("\n".join(dedent(part) if not part.startswith("    ") else part for part in parts))


def printed(program):
    """The number that a Python program prints."""
    return lambda: float(subprocess.run([sys.executable, "-c", program], check=True, stdout=subprocess.PIPE).stdout)


def seconds(value):
    scale, unit = next(((s, u) for s, u in ((1, "s"), (1e3, "ms")) if value * s >= 1), (1e6, "µs"))
    return f"{value * scale:.3g} {unit}"


def peak_memory(script):
    """Seconds, and the peak resident MB of the largest process."""
    began = time.perf_counter()
    probe = "import resource as r, subprocess, sys; subprocess.run(sys.argv[1], shell=True, check=True); "
    probe += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss / 1024)"
    megabytes = float(subprocess.check_output([sys.executable, "-IS", "-c", probe, f"({script}) >/dev/null"]))
    return time.perf_counter() - began, megabytes


def cpu_seconds(pid):
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


def resident_mb(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20
