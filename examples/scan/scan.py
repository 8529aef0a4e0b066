"""The scan in Python:   python scan.py LIMIT < urls.txt"""

import http.client
import os
import sys
from urllib.parse import quote, urlsplit

import fifopool


def check(url: str) -> bool:
    """Print the URL's HTTP status, or 000 if there is no answer."""
    try:
        parts = urlsplit(url)
        connect = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}[parts.scheme]
        connection = connect(parts.netloc, timeout=30)
        target = quote(f"{parts.path or '/'}?{parts.query}".removesuffix("?"), safe="/?&=%:+,;@")
        connection.request("GET", target, headers={"User-Agent": f"scan/{os.getpid()}"})
        status = connection.getresponse().status
    except (OSError, KeyError, ValueError, http.client.HTTPException):
        status = 0
    sys.stdout.write(f"{status:03} {url}\n")
    return status > 0


def main() -> int:
    sys.stdin.reconfigure(encoding="utf-8-sig", newline=None)  # type: ignore[union-attr]
    "".encode("idna")  # load the codec once here, and not in each worker
    failed = 0
    with fifopool.Pool("scan", int(sys.argv[1]) if sys.argv[1:] else 20) as pool:
        for worker in [pool.fork(check, url) for line in sys.stdin if (url := line.strip())]:
            try:
                failed += not worker.result()
            except fifopool.WorkerDied as error:
                print(error, file=sys.stderr)
                failed += 1
    return min(failed, 101)


if __name__ == "__main__":
    sys.exit(main())
