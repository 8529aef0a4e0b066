"""A request that stands for an executor's backlog while its lanes have every token, so that `status` shows it.

A lane could ask instead, but it would then start one worker more than the limit. This request never runs a task:
it is withdrawn before a lane gives its token back. The caller has the backlog's lock.
"""

from __future__ import annotations

from time import monotonic

from ..client.client import Client
from ..client.request import Request, Wish
from ..errors import PoolError, TurnedAway
from .backlog import Backlog

_STILL_SECONDS = 0.1  # with no task ending, before it is worth a call to the keeper


class Placeholder:
    def __init__(self, client: Client, backlog: Backlog) -> None:
        self._client, self._backlog = client, backlog
        self._request: Request | None = None
        self._withdrawn_at = monotonic()

    def stand(self, wish: Wish) -> None:
        """Join the queue, or stay in it."""
        if self._request is None and monotonic() > self._withdrawn_at + _STILL_SECONDS:
            wish.by_grant = True
            self._request = self._client.request(wish)
        self._poll()

    def withdraw(self) -> None:
        self._poll()  # so that a cancel is not missed
        if self._request:
            self._request.cancel()
        self._request, self._withdrawn_at = None, monotonic()

    def _poll(self) -> None:
        try:
            if self._request is None or (hold := self._request.poll()) is None:
                return
            hold.end()  # the pool has grown, and a new lane will ask for this token
            hold.forget()
        except TurnedAway as error:
            self._backlog.broken = self._backlog.broken or error
        except (PoolError, OSError):  # the next lane that asks meets this error too, and reports it
            pass
        self._request, self._withdrawn_at = None, monotonic()
