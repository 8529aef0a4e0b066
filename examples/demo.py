"""Three programs scan one list of URLs under one limit: a classic script, a script with the helper, and Python.

By default the URLs are those of a loopback server, which counts the requests that it has at once.
Midway, a worker is killed with `kill -9`. The peak must equal the limit both before and after.
"""

import argparse
import asyncio
import importlib.util
import os
import shlex
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

HERE = Path(__file__).resolve().parent
if importlib.util.find_spec("fifopool") is None:  # a checkout needs no installing
    sys.path.append(str(HERE.parent))

import fifopool  # noqa: E402

SCANNERS = {
    "classic script": ["bash", HERE / "scan/classic.sh"],
    "bash helper": ["bash", HERE / "scan/helper.sh"],
    "Python": [sys.executable, HERE / "scan/scan.py"],
}


class Server:
    """Twice it holds its answers until it has the limit's worth of requests, and a little longer, to invite more."""

    def __init__(self, pool: fifopool.Pool, limit: int, kill_at: int | None) -> None:
        self.pool, self.limit, self.kill_at = pool, limit, kill_at
        self.open: set[int] = set()  # the pids of the workers that await an answer
        self.peaks = [0]
        self.seen = 0
        self.answering = asyncio.Event()

    async def handle(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        request = await reader.readuntil(b"\r\n\r\n")
        pid = int(request.partition(b"scan/")[2].split()[0])
        self.seen += 1
        if self.kill_at and self.seen >= self.kill_at and pid in [job.pid for job in self.pool.status().holders]:
            print(f"kill -9 {pid}, a worker that holds a token")
            os.kill(pid, signal.SIGKILL)
            self.kill_at = None
            self.peaks.append(0)
            self.answering = asyncio.Event()
        else:
            answering = self.answering
            self.open.add(pid)
            self.peaks[-1] = max(self.peaks[-1], len(self.open))
            if not answering.is_set():
                asyncio.get_running_loop().call_later(0.3 if len(self.open) >= self.limit else 20, answering.set)
            await answering.wait()
            await asyncio.sleep(0.02)
            self.open.remove(pid)
            writer.write(b"HTTP/1.0 200 OK\r\n\r\n")
        writer.close()


async def scan(name: str, urls: list[str], limit: int) -> list[str]:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*SCANNERS[name], str(limit), stdin=pipe, stdout=pipe)
    lines = (await process.communicate("".join(f"{url}\n" for url in urls).encode()))[0].decode().splitlines()
    statuses = Counter(line[:3].replace("000", "no answer") for line in lines)
    statuses["killed"] = len(urls) - len(lines)
    print(f"{name:15} {len(urls):5} URLs:", ", ".join(f"{n} x {status}" for status, n in statuses.items() if n))
    return lines


async def demo(urls: list[str] | None, count: int, limit: int, kill: bool) -> bool:
    with fifopool.Pool("scan", limit) as pool:
        server = Server(pool, limit, count // 2 if kill else None)
        async with await asyncio.start_server(server.handle, "127.0.0.1", 0, backlog=4096) as listener:
            port = listener.sockets[0].getsockname()[1]
            todo = [f"http://127.0.0.1:{port}/page/{n}" for n in range(count)] if urls is None else urls
            print(f"scanning {len(todo)} URLs with limit {limit}")
            began = time.monotonic()
            parts = await asyncio.gather(*(scan(name, todo[n::3], limit) for n, name in enumerate(SCANNERS)))
        elapsed = time.monotonic() - began
        pool.acquire(limit, timeout=10).release()
    print(f"done in {elapsed:.1f} s, and all {limit} tokens are back")
    lines = [line for part in parts for line in part]
    if urls is not None:
        print(*lines, sep="\n")
        return len(lines) == len(urls) and not any(line.startswith("000") for line in lines)
    print(f"peak of concurrent requests: {', and after the kill: '.join(map(str, server.peaks))} (limit {limit})")
    return server.peaks == [limit] * (1 + kill) and sum(line.startswith("200") for line in lines) == count - kill


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("urls", nargs="?", type=Path, help="your own list, one URL a line; then nothing is killed")
    parser.add_argument("-j", "--limit", type=int, default=20)
    parser.add_argument("-n", "--count", type=int, help="how many loopback URLs (default: 30 x the limit)")
    parser.add_argument("--no-kill", action="store_true")
    options = parser.parse_args()
    count = 30 * options.limit if options.count is None else options.count
    if not options.urls and count < 6 * options.limit:
        parser.error("the count must be at least 6 x the limit, or the limit may never be reached")
    with tempfile.TemporaryDirectory() as folder:
        # The scripts call `fifopool`, which need not be on the PATH.
        command = Path(folder, "fifopool")
        command.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m fifopool "$@"\n')
        command.chmod(0o755)
        os.environ["PATH"] = f"{folder}:{os.environ['PATH']}"
        os.environ["PYTHONPATH"] = str(Path(fifopool.__file__).parent.parent)
        try:
            lines = options.urls and options.urls.read_text(encoding="utf-8-sig").splitlines()
            urls = [line.strip() for line in lines if line.strip()] if options.urls else None
            return 0 if asyncio.run(demo(urls, count, options.limit, not options.no_kill)) else 1
        except UnicodeDecodeError:
            sys.exit(f"cannot read {options.urls}: it is not UTF-8; save it as UTF-8")
        except (OSError, fifopool.PoolError) as error:
            sys.exit(str(error))


if __name__ == "__main__":
    sys.exit(main())
