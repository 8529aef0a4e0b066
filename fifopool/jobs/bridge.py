"""A bridge: a private pipe of tokens for programs that cannot use the pool's own.

Builds need one, since make writes back '+' and no build tool returns its tokens when it is killed. So does a classic
script inside a job, whose loan would go to others in the shared pipe, or one that the keeper cannot see.

For each token that is in the bridge or with its users, the relay has a hold. Nothing tells the relay that a user wants
a token, so it offers one, and takes it back if nobody reads it.
"""

from __future__ import annotations

import errno
import os
import select
import time
from collections.abc import Callable

from ..client.client import Client
from ..client.holds import Hold
from ..client.request import Request, Wish
from ..store import pipe, rows
from ..store.directory import Directory
from ..store.folder import PIPE

PREFIX = "/tmp/fifopool-bridge-"  # a private folder: make allows no spaces in the path, and a group's is not safe
_OFFER_SECONDS = 0.004  # whoever wants a token is waiting on the bridge, and takes it at once
_SHORTEST_REST, _LONGEST_REST = 0.002, 0.06  # between offers that nobody takes
_PARK_SECONDS = 0.03
_MOST_PARKED = 256
_ABANDONED_SECONDS = 60  # a younger folder may still be in the making


def make_folder(name: str) -> str:
    """A folder with a pipe for a new bridge. Those that killed relays of this user have left are cleared away."""
    with os.scandir(os.path.dirname(PREFIX)) as entries:
        for path in [entry.path for entry in entries if entry.path.startswith(PREFIX)]:
            if _is_abandoned(path):
                remove_folder(path)
    os.mkdir(folder := PREFIX + name, 0o700)
    os.mkfifo(f"{folder}/{PIPE}", 0o600)
    return folder


def _is_abandoned(folder: str) -> bool:
    try:
        found = os.lstat(folder)
        if found.st_uid == os.geteuid() and found.st_mtime < time.time() - _ABANDONED_SECONDS:
            os.close(os.open(f"{folder}/{PIPE}", os.O_WRONLY | os.O_NONBLOCK))
    except OSError as error:
        return error.errno == errno.ENXIO  # nobody has the pipe open
    return False


def remove_folder(folder: str) -> None:
    with Directory(os.path.realpath(os.path.dirname(folder))) as tmp:
        tmp.remove(os.path.basename(folder))


class Bridge:
    """`own` tokens are the users' without any hold of ours. Users write back to `returns`, or to the bridge itself."""

    def __init__(self, client: Client, wish: Wish, fd: int, token: bytes, own: int, returns: int = -1) -> None:
        self._client, self._wish, self._fd, self._token, self._returns = client, wish, fd, token, returns
        self.holds: list[Hold] = []
        self.own, self.credit = own, 0  # credit is the part of `own` that is back with us
        self.parks = False  # whether free tokens stay in the bridge, for a user that never waits on it
        self.on_count: Callable[[], None] = lambda: None
        self.moves = 0  # tokens that users have taken
        self._request: Request | None = None
        self._rest, self._rest_until = 0.0, 0.0
        self._poll = select.epoll()
        self._in_line = False
        if returns >= 0:
            self._poll.register(returns, select.EPOLLIN)

    @staticmethod
    def tie(wish: Wish, mark: str, job: int, flags: int = 0) -> None:
        """If the relay is killed, its holds stay out while `job`, the ticket `mark` or a marked process lives."""
        wish.by_grant = wish.has_more = True
        wish.fields += f" mark={mark} job={job} flags={rows.BRIDGED | rows.NAMED | flags}"

    def wake_on(self, fd: int) -> None:
        self._poll.register(fd, select.EPOLLIN)

    def _stand_in_line(self, wanted: bool) -> None:
        """A token that is written back must come to us, or its writer would reuse it ahead of the pool's waiters."""
        if wanted != self._in_line:
            self._in_line = wanted
            if wanted:
                self._poll.register(self._fd, pipe.IN_TURN)
            else:
                self._poll.unregister(self._fd)

    def step(self, most: float) -> None:
        """Move tokens, waiting up to this long for something to happen."""
        now = time.monotonic()
        if self._returns >= 0:
            self.reclaim(self._returns)
        if not self.parks:
            self.reclaim(self._fd)
        if now >= self._rest_until:
            if self.parks and pipe.count(self._fd):
                self._park()
            elif self.credit or self._ask():
                self._offer()
                return
        self._stand_in_line(not self.parks)
        waiting_on = self._request.fd if self._request else -1
        most = min(most, self._request.seconds if self._request else self._rest_until - now)
        if waiting_on >= 0:
            self._poll.register(waiting_on, select.EPOLLIN)
        self._poll.poll(max(0.0, most))
        if waiting_on >= 0:
            self._poll.unregister(waiting_on)

    def _ask(self) -> bool:
        request, self._request = self._request or self._client.request(self._wish), None
        if hold := request.poll():
            self._keep(hold)
        else:
            self._request = request
        return hold is not None

    def _keep(self, hold: Hold) -> None:
        self.holds.append(hold)
        self.credit += 1
        self.on_count()

    def _put(self) -> None:
        self.credit -= 1
        try:
            pipe.put(self._fd, self._token)
        except BlockingIOError:  # a pipe of one page, as a user with many pipes gets, has room again only once empty
            pipe.put(self._fd, pipe.drain(self._fd) + self._token)

    def _offer(self) -> None:
        """Put a token in the bridge. If nobody takes it, the next step reclaims it, and we rest before the next."""
        self._stand_in_line(False)
        self._put()
        if self.parks or pipe.await_empty(self._fd, _OFFER_SECONDS):
            self._rest = 0.0
            self.moves += 1
        else:
            self._rest = min(max(2 * self._rest, _SHORTEST_REST), _LONGEST_REST)
            self._rest_until = time.monotonic() + self._rest

    def _put_free_token(self) -> bool:
        """False if the pool has none to spare."""
        try:
            self._keep(self._client.wait(self._wish, 0))
        except TimeoutError:
            return False
        self._put()
        return True

    def _park(self) -> None:
        """Parked tokens pass through the pool one by one, for as long as a waiter there takes them.

        A user that looks just then misses one, so they stay put while it is certain that nobody waits.
        """
        self._withdraw()
        state = self._client.check().state
        if state.scripts or not state.gate:
            while self.holds and self.reclaim(self._fd, 1) and not self._put_free_token():
                pass
        self.fill()

    def fill(self) -> None:
        """Put in the bridge all that can be had without waiting."""
        while self.credit:
            self._put()
        while pipe.count(self._fd) < _MOST_PARKED and self._put_free_token():
            pass
        self._rest_until = time.monotonic() + _PARK_SECONDS

    def reclaim(self, fd: int, most: int = 1 << 16) -> int:
        """Release the tokens that lie in this pipe, and say how many there were."""
        try:
            data = os.read(fd, most)
        except BlockingIOError:
            return 0
        count = data.count(pipe.TOKEN) if self._token == pipe.TOKEN else len(data)
        self.release(count)
        return count

    def release(self, count: int) -> None:
        """These tokens are no longer with the users. Any beyond those that they were given are dropped."""
        for _ in range(count):
            if self.holds:
                hold = self.holds.pop()
                self.on_count()
                hold.end()
                hold.forget()
            else:
                self.credit = min(self.credit + 1, self.own)
        if count and not self._rest:
            self._rest_until = 0.0

    def _withdraw(self) -> None:
        if self._request:
            self._request.cancel()
            self._request = None

    def close(self, all_returned: bool) -> None:
        """Unless the users are known to be done, the tokens that they have stay out until they are gone."""
        self._withdraw()
        for fd in (self._fd, self._returns):
            if fd >= 0:
                self.reclaim(fd)
        while self.holds:
            hold = self.holds.pop()
            hold.end(killed=not all_returned)
            hold.forget()
        self._poll.close()
