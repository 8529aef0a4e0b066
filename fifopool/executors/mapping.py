"""`Executor.map`, which reads an iterator only a bounded way ahead and yet runs every item."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent import futures
from itertools import islice
from time import monotonic
from typing import Any

from ..jobs.child import SIGNAL_SECONDS
from .dispatch import Dispatcher
from .tasks import Task

_MOST_AHEAD = 8192


class _Item(Task):
    done = False
    value: Any = None
    error: BaseException | None = None
    signal: threading.Event | None = None  # set by whoever waits for it

    def end(self, value: Any, error: BaseException | None) -> None:
        del self.args
        self.value, self.error, self.done = value, error, True
        if self.signal:
            self.signal.set()

    def cancelled_in_queue(self) -> None:
        self.end(None, futures.CancelledError())

    def wait(self, deadline: float | None) -> None:
        signal = self.__dict__.setdefault("signal", threading.Event())
        while not self.done:
            if deadline is not None and monotonic() >= deadline:
                raise futures.TimeoutError
            signal.wait(SIGNAL_SECONDS if deadline is None else min(SIGNAL_SECONDS, deadline - monotonic()))


class Feed:
    """The input of one `map`, and the items that were read but not yet handed out."""

    def __init__(self, dispatcher: Dispatcher, fn: Callable[..., Any], inputs: Iterator[Any], ahead: int) -> None:
        self.reading = True
        self.iterated = self.dropped = self._cut_short = False
        self.input_error: Exception | None = None
        self.unseen: BaseException | None = None  # the first failure, if the results were dropped unread
        self._dispatcher, self._fn, self._inputs, self._ahead = dispatcher, fn, inputs, ahead
        self._window: deque[_Item] = deque()
        self._mutex = threading.Lock()
        self._drainer = threading.Lock()

    def read(self, count: int | None, blocking: bool = True) -> list[_Item]:
        """Queue up to `count` more items."""
        items: list[_Item] = []
        if not self._mutex.acquire(blocking):
            return items
        fn, push, window = self._fn, self._dispatcher.push, self._window
        try:
            for args in islice(self._inputs, count) if self.reading else ():
                item = _Item()
                item.fn, item.args = fn, args
                push(item)
                window.append(item)
                items.append(item)
                if not self.reading:  # closed meanwhile
                    self._dispatcher.cancel([item])
                    break
        except Exception as error:
            self.input_error = error
        finally:
            if len(items) != count:
                self.reading = False
            self._mutex.release()
        return items

    def results(self, deadline: float | None) -> Iterator[Any]:
        self.iterated = True
        window, given, low = self._window, 0, self._ahead // 2
        try:
            while True:
                if len(window) <= low and self.reading:
                    # A consumer that keeps going earns a longer read-ahead, which brief tasks need.
                    low = max(low, min(given, _MOST_AHEAD) // 2)
                    self.read(low, blocking=not window)
                if not window:
                    break
                item = window[0]
                if not item.done:
                    item.wait(deadline)
                window.popleft()
                if item.error is not None:
                    raise item.error
                given += 1
                yield item.value
            if self.input_error:
                raise self.input_error
            if self._cut_short:
                raise futures.CancelledError
        finally:
            self.close()

    def claim(self) -> bool:
        """Become the one thread that calls `drain`."""
        return self._drainer.acquire(blocking=False)

    def drain(self) -> None:
        """Run the rest of the input, whether or not anyone takes the results."""
        count = self._ahead // 2
        earlier: list[_Item] = []
        while self.reading:
            items = self.read(count)
            if earlier:
                earlier[0].wait(None)
            earlier, count = items, min(2 * count, max(self._ahead, _MOST_AHEAD) // 2)
            self.discard()

    def discard(self) -> bool:
        """Forget results that nobody can ask for any more, but not a failure. Says whether nothing is left."""
        if not self.dropped or not self._mutex.acquire(blocking=False):
            return False
        try:
            while self._window and (self.iterated or self._window[0].done):
                error = self._window.popleft().error
                if not (self.iterated or isinstance(error, futures.CancelledError)):
                    self.unseen = self.unseen or error
            return not (self.reading or self._window)
        finally:
            self._mutex.release()

    def cancel(self) -> None:
        """Read no more input, and make a consumer that gets that far see why."""
        if self.reading:
            self.reading = False
            self._cut_short = True

    def close(self) -> None:
        self.reading = False
        self.iterated = True
        if self._window:
            self._dispatcher.cancel(list(self._window))


class Results:
    """What `map` returns. Dropping it after the first result closes it; dropping it unread runs everything."""

    def __init__(self, feed: Feed, deadline: float | None, on_drop: Callable[[Feed], object]) -> None:
        self._feed, self._on_drop = feed, on_drop
        self._results = feed.results(deadline)

    def __iter__(self) -> Results:
        return self

    def __next__(self) -> Any:
        return next(self._results)

    def close(self) -> None:
        """Read no more input, and cancel the items that have not started."""
        self._feed.close()
        self._results = iter(())

    def __del__(self) -> None:
        self._feed.dropped = True
        self._on_drop(self._feed)
