"""Calls in flight."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from allfold import _native
from allfold._errors import UnfinishedError
from allfold._in_flight import InFlight
from allfold._steps import Call, Steps, Time, awaited, countdown
from allfold._watcher import watcher

_T_co = TypeVar("_T_co", covariant=True)


@dataclass(frozen=True, slots=True)
class Received:
    """What a receive got, or a probe found."""

    source: int
    """The rank that sent the message."""
    count: int
    """How many whole elements of the array it filled. For a probe, its bytes."""
    nbytes: int
    """Its length in bytes."""
    tag: int = field(default=0, compare=False)
    """The tag that it was sent under."""


class Request(Generic[_T_co]):
    """A call that has started. It advances, and holds its arrays, even if this object is dropped.

    Wait for it, or `await` it in asyncio. If the task that awaits it is cancelled, the call carries on.
    """

    __slots__ = ("_call", "_convert", "_in_flight", "_lock", "_value")

    def __init__(self, call: Call, convert: Callable[[Any], _T_co] | None, in_flight: InFlight[Call]) -> None:
        call.raise_refusal()
        self._call, self._convert, self._in_flight = call, convert, in_flight
        self._lock = threading.RLock()
        self._value: list[_T_co] = []
        in_flight.add(call)
        if isinstance(call, Steps) or call.is_staged:
            # Somebody must start the next step, or write the result back, even if nobody waits.
            watcher.when_done(call, lambda: None)

    def wait(self, timeout: Time = None) -> _T_co:
        """Returns or raises what the blocking call would. Waiting again gives the same.

        After `timeout` it raises `UnfinishedError`. The call then carries on, as it does after Ctrl-C.
        """
        value: Any = self._call.wait(timeout)
        self._in_flight.discard(self._call)
        with self._lock:
            if not self._value:
                self._value.append(self._convert(value) if self._convert else value)
        return self._value[0]

    def done(self) -> bool:
        """Whether the call has finished, well or badly. It never blocks."""
        return self._call.done()

    def cancel(self) -> None:
        """Ends the call now, unless it has finished. Cancelling a collective ends its group."""
        self._call.cancel()

    def __await__(self) -> Generator[Any, None, _T_co]:
        if not self.done():
            import asyncio

            loop, ended = asyncio.get_running_loop(), asyncio.Event()

            def wake() -> None:
                with suppress(RuntimeError):  # The loop has closed.
                    loop.call_soon_threadsafe(ended.set)

            watcher.when_done(self._call, wake)
            yield from ended.wait().__await__()
        return self.wait()


def wait_any(requests: Sequence[Request[Any]], timeout: Time = None) -> int:
    """The index of one of `requests` that has finished, well or badly. Its `wait` then gives its outcome at once.

    After `timeout` it raises `UnfinishedError`.
    """
    if not requests:
        raise ValueError("wait_any needs at least one request")
    left = countdown(timeout)
    while True:
        unfinished = []
        for index, request in enumerate(requests):
            if (waiting := awaited(request._call)) is None:
                return index
            unfinished.append(waiting)
        if not _native.wait_any(unfinished, left()):
            raise UnfinishedError(f"none of the {len(requests)} calls has finished")
