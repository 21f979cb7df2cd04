"""Calls in flight."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from allfold import _native
from allfold._in_flight import InFlight

_T_co = TypeVar("_T_co", covariant=True)


@dataclass(frozen=True, slots=True)
class Received:
    """What a receive got."""

    source: int
    """The rank that sent the message."""
    count: int
    """How many whole elements of the array it filled."""
    nbytes: int
    """Its length in bytes."""


class Request(Generic[_T_co]):
    """A call that has started. It advances, and holds its arrays, even if this object is dropped."""

    __slots__ = ("_convert", "_in_flight", "_request")

    def __init__(
        self,
        request: _native.Request[Any],
        convert: Callable[[Any], _T_co] | None,
        in_flight: InFlight[_native.Request[Any]],
    ) -> None:
        self._request, self._convert, self._in_flight = request, convert, in_flight
        in_flight.add(request)

    def wait(self, timeout: float | None = None) -> _T_co:
        """Returns or raises what the blocking call would. Waiting again gives the same.

        After `timeout` seconds it raises `UnfinishedError`. The call then carries on, as it does after Ctrl-C.
        """
        value: _T_co = self._request.wait(timeout)
        self._in_flight.discard(self._request)
        return self._convert(value) if self._convert else value

    def done(self) -> bool:
        """Whether the call has finished, well or badly. It never blocks."""
        return self._request.done()

    def cancel(self) -> None:
        """Ends the call now, unless it has finished. Cancelling a collective ends its group."""
        self._request.cancel()
