"""A runner's tokens. It has at most one request at a time, which its reaper waits on along with the jobs."""

from __future__ import annotations

from ..client.client import Client
from ..client.request import Request, Wish
from ..client.token import JobToken
from .reaper import Reaper


class Tokens:
    def __init__(self, client: Client, wish: Wish) -> None:
        self._client, self._wish = client, wish
        self._request: Request | None = None
        wish.has_more = True

    @property
    def asked(self) -> bool:
        return self._request is not None

    def take(self, reaper: Reaper) -> JobToken | None:
        """If there is none yet, the reaper's next step ends when it is worth calling again."""
        request, self._request = self._request or self._client.request(self._wish), None
        if hold := request.poll():
            return JobToken(hold)
        self._request = request
        reaper.also_wait(request.fd, request.seconds)
        return None

    def close(self) -> None:
        request, self._request = self._request, None
        if request:
            request.cancel()
