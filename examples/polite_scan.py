"""Two scanners, one in Python and one on the command line, keep to a server's rate between them.

    python polite_scan.py [--rude]

The server is started here, on the loopback address. It answers 429 to any request beyond 20 in one second.
The pool starts 15 a second and runs 4 at once. So even if 4 are held up on the way, at most 20 arrive in a second.
With --rude the pool has no rate, and the server has to refuse.
"""

import os
import subprocess
import sys
import threading
import time
from collections import Counter, deque
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer

import fifopool

SERVER_ALLOWS, POOL_RATE, POOL_LIMIT = 20, 15, 4
PAGES = 18  # for each scanner
FETCH = r'exec 3<>"/dev/tcp/127.0.0.1/$PORT" && printf "GET /%s HTTP/1.0\r\n\r\n" "$1" >&3 && cat <&3 >/dev/null'

answers: Counter[int] = Counter()
last_second: deque[float] = deque()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        now = time.monotonic()
        while last_second and last_second[0] < now - 1:
            last_second.popleft()
        last_second.append(now)
        status = 200 if len(last_second) <= SERVER_ALLOWS else 429
        answers[status] += 1
        self.send_response(status)
        self.end_headers()

    def log_message(self, format: str, *arguments: object) -> None:
        pass


def fetch(port: int, page: int) -> None:
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("GET", f"/{page}")
    connection.getresponse().close()
    connection.close()


def main() -> int:
    rate = None if "--rude" in sys.argv[1:] else POOL_RATE
    name = f"polite-scan-{os.getpid()}"
    with HTTPServer(("127.0.0.1", 0), Handler) as server, fifopool.Pool(name, POOL_LIMIT, rate=rate) as pool:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        began, port = time.monotonic(), server.server_port
        batch = [sys.executable, "-m", "fifopool", "map", "-p", name, "--shell", FETCH, ":::", *map(str, range(PAGES))]
        with subprocess.Popen(batch, env={**os.environ, "PORT": str(port)}) as other:
            with fifopool.ThreadExecutor(pool) as executor:
                list(executor.map(fetch, [port] * PAGES, range(PAGES)))
        print(f"{answers[200]} pages and {answers[429]} answers of 429 in {time.monotonic() - began:.1f} s")
        server.shutdown()
    return 1 if answers[429] or other.returncode else 0


if __name__ == "__main__":
    sys.exit(main())
