"""Start each item in your own way, and handle each as soon as it finishes."""

import subprocess
from pathlib import Path
from typing import Any

import fifopool


def count_lines(folder: Path, **options: Any) -> subprocess.Popen[bytes]:
    # `options` has the job's stdio and environment, and the descriptor that ties it to its token.
    return subprocess.Popen("cat -- *.py | wc -l", shell=True, cwd=folder, **options)


package = Path(fifopool.__file__).parent
with fifopool.Pool(limit=2) as pool:
    folders = {file.parent for file in package.rglob("*.py")}
    for job in pool.run(folders, popen=count_lines, capture=True):
        print(f"{job.command.name}: {int(job.stdout)} lines, from pid {job.process.pid} in {job.duration:.3f} s")
