"""Task objects with priorities, and more of them added while the first ones run."""

import time
from dataclasses import dataclass

import fifopool


@dataclass
class Report:
    name: str
    priority: int

    def build(self) -> str:
        time.sleep(0.2)
        print(f"built {self.name}", flush=True)
        return self.name


with fifopool.Pool(limit=1) as pool, fifopool.ProcessExecutor(pool, paused=True) as executor:

    def add(report: Report):
        return executor.schedule(report.build, priority=report.priority)

    futures = [add(Report("archive", 1)), add(Report("weekly", 5)), add(Report("daily", 10))]
    executor.start()
    while not any(future.running() or future.done() for future in futures):
        time.sleep(0.01)
    futures.append(add(Report("urgent", 99)))  # overtakes all that have not started

print("results:", *(future.result() for future in futures))
