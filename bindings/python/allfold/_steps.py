"""A call that is several of the library's requests."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any, TypeAlias

from allfold import _native
from allfold._errors import Error

Time: TypeAlias = float | timedelta | None
"""Seconds or a `timedelta`. `None` is no limit."""


class Steps:
    """A `first` request, and others that matter only if it succeeds. Any thread may use it.

    The others have `started` already, or `then` starts them from the first one's value. Its own value is a list of all
    of theirs.
    """

    def __init__(
        self,
        first: _native.Request[Any],
        started: Sequence[_native.Request[Any]] = (),
        then: Callable[[Any], Sequence[_native.Request[Any]]] | None = None,
    ) -> None:
        self._first, self._then = first, then
        self._unfinished = deque([first, *started])
        self._values: list[Any] = []
        self._error: Error | None = None
        self._lock = threading.RLock()

    def awaited(self) -> _native.Request[Any] | None:
        """Goes as far as it can, and gives the request that it must wait for."""
        with self._lock:
            while self._unfinished and self._unfinished[0].done():
                try:
                    self._values.append(self._unfinished.popleft().wait())
                    if self._then and len(self._values) == 1:
                        self._unfinished.extend(self._then(self._values[0]))
                except Error as error:
                    self._error = error
                    self._unfinished.clear()  # Dropping a request cancels it.
            return self._unfinished[0] if self._unfinished else None

    def wait(self, timeout: Time = None) -> list[Any]:
        left = countdown(timeout)
        while request := self.awaited():
            with suppress(Error):
                request.wait(left())
        if self._error:
            raise self._error
        return self._values

    def done(self) -> bool:
        return self.awaited() is None

    def cancel(self) -> None:
        """Once the first has succeeded, the other rank counts on the rest. So they are left to finish."""
        self._first.cancel()
        self.awaited()

    def raise_refusal(self) -> None:
        self._first.raise_refusal()


Call: TypeAlias = "_native.Request[Any] | Steps"


def awaited(call: Call) -> _native.Request[Any] | None:
    """The request that `call` waits for, unless it has finished."""
    return call.awaited() if isinstance(call, Steps) else None if call.done() else call


def countdown(timeout: Time) -> Callable[[], float | None]:
    """Gives the seconds that are left of `timeout`."""
    limit, began = _native.seconds(timeout), time.monotonic()
    return lambda: None if limit is None else max(limit - (time.monotonic() - began), 0)
