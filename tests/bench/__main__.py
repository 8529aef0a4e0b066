"""Runs the contestants of each race in turns, and prints medians and ratios."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from . import batches, executors, peers, queue, scale
from .measure import seconds

RACES = {**peers.RACES, **executors.RACES}


SIZES = {"scale": scale.SIZES, "queue": queue.SIZES, "batches": batches.SIZES}


def race(title, contestants, rounds):
    times = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, measure in contestants.items():
            times[name].append(measure())
    ours = next(iter(times.values()))
    print(title)
    for name, own in times.items():
        ratio = statistics.median(theirs / mine for theirs, mine in zip(own, ours, strict=True))
        print(f"  {name:28}{seconds(statistics.median(own)):>10}{ratio:8.2f}x", flush=True)


def main():
    names = [*RACES, "keeper", *SIZES]
    parser = argparse.ArgumentParser(prog="python -m tests.bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(names))
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(names):
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FIFOPOOL_DIR"] = f"{folder}/pools"
        os.environ["PARALLEL_HOME"] = folder
        os.environ["PATH"] = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
        Path(folder, "will-cite").touch()
        source = Path(__file__).with_name("spawn_loop.c")
        subprocess.run(["cc", "-O2", "-o", f"{folder}/pools.spawn_loop", source], check=True)
        print("A ratio is the contestant's time over that of the first line: above 1, fifopool is faster.")
        for name in arguments.names or names:
            if name == "keeper":
                print(f"an idle keeper: {scale.idle_keeper()}")
            elif name in SIZES:
                for title, (measure, sizes) in SIZES[name].items():
                    print(f"{title}:", "; ".join(f"{size:,}: {measure(size)}" for size in sizes), flush=True)
            else:
                race(*RACES[name], arguments.rounds)


main()
