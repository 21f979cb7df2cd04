"""A call that is several of the library's requests."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypeAlias

from allfold import _native
from allfold._errors import Error, UnfinishedError

Time: TypeAlias = float | timedelta | None
"""Seconds or a `timedelta`. `None` is no limit."""

_SLICE = 0.05
"""How many seconds a wait in a second group goes without a look at the first."""


class Steps:
    """A `first` request, and others that `then` starts from its value. Any thread may use it.

    Its own value is a list of all of theirs. The others may be in a second group, but end with `group` too.
    """

    def __init__(
        self,
        group: _native.Group,
        first: _native.Request[Any],
        then: Callable[[Any], Sequence[_native.Request[Any]]],
    ) -> None:
        self._group, self._first, self._then = group, first, then
        self._requests = [first]
        self._values: list[Any] = []
        self._error: Exception | None = None
        self._lock = threading.RLock()

    def awaited(self) -> _native.Request[Any] | None:
        """Goes as far as it can, and gives the request that it must wait for."""
        with self._lock:
            try:
                while len(self._values) < len(self._requests):
                    if not (request := self._requests[len(self._values)]).done():
                        if self._values and (failure := self._group.failure()):
                            raise failure
                        return request
                    value = request.wait()
                    if not self._values:
                        self._requests[1:] = self._then(value)
                    self._values.append(value)
            except Exception as error:  # noqa: BLE001 - `wait` raises it
                self._error = error
                self._requests.clear()  # Dropping a request cancels it.
            return None

    def wait(self, timeout: Time = None) -> list[Any]:
        left = countdown(timeout)
        while request := self.awaited():
            seconds = left()
            try:
                request.wait(seconds if request is self._first or seconds == 0 else min(seconds or _SLICE, _SLICE))
            except UnfinishedError:
                if left() == 0:
                    raise UnfinishedError(f"the call is unfinished after {_native.seconds(timeout):g}s") from None
            except Error:
                pass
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
