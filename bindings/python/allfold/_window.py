"""One-sided operations."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from allfold import _arrays, _native
from allfold._errors import refusal, refusing
from allfold._in_flight import InFlight
from allfold._native import Element
from allfold._request import Request
from allfold._steps import Call, Time

if TYPE_CHECKING:
    from allfold._native import _Array

_CONTEXT_S_TIMEOUT: Any = object()


def named_element(dtype: object) -> Element:
    """For one of allfold's names, or anything that NumPy or PyTorch calls a dtype."""
    numpy = sys.modules.get("numpy")
    try:
        return Element({float: "f64", int: "i64", bool: "bool", complex: "complex128"}.get(dtype, str(dtype)))  # type: ignore[call-overload]
    except (TypeError, ValueError):
        if not numpy:
            raise
    return _arrays.element_of(numpy.dtype(dtype))


class Window:
    """Memory that the ranks of a group write and read without its owner taking part. `Context.window` makes one.

    Each rank has a *part*: elements of one dtype, and 64-bit *signals*. Offsets count elements. Peers may be writing at
    any time, so a rank reads and writes its own part as it does any other, by naming itself.
    """

    def __init__(self, window: _native.Window, timeout: float | None, in_flight: InFlight[Call]) -> None:
        self._window, self._timeout = window, timeout
        self.nonblocking = NonblockingWindow(window, in_flight)
        """`put` and `get`, which return a `Request` at once."""

    @property
    def dtype(self) -> str:
        """The name of its elements' type, such as `"f32"`."""
        return self._window.element.name

    def len_of(self, rank: int) -> int:
        """How many elements `rank`'s part has."""
        length: int | None = refusing("len_of", self._window.len_of, rank)
        if length is None:
            raise refusal("len_of", ValueError(f"the group has no rank {rank}"))
        return length

    def put(self, array: _Array, to: int, offset: int = 0, *, signal: int | None = None, amount: int = 1) -> None:
        """Writes `array` at `offset` of rank `to`'s part, and once it has landed adds `amount` to any `signal` there.

        When it returns the array is free, but may not have landed. Puts to one rank land in order.
        """
        if signal is None:
            refusing("put", self._window.put, array, to, offset, True)
        else:
            refusing("put", self._window.put_signal, array, to, offset, signal, amount)

    def get(self, array: _Array, source: int, offset: int = 0) -> None:
        """Fills `array` from `offset` of rank `source`'s part. It sees this rank's earlier puts."""
        refusing("get", self._window.get, array, source, offset, True)

    def signal(self, to: int, signal: int = 0, amount: int = 1) -> None:
        """Adds `amount` to a `signal` of rank `to`, once this rank's earlier puts to that part have landed."""
        refusing("signal", self._window.signal, to, signal, amount)

    def wait_signal(
        self, signal: int, threshold: int, source: int | Sequence[int], timeout: Time = _CONTEXT_S_TIMEOUT
    ) -> None:
        """Waits until this rank's `signal` is at least `threshold`.

        `source` is the rank or ranks that are to raise it: the wait fails if one of them dies, or once all have left.
        """
        sources = source if hasattr(source, "__len__") else [source]
        limit = self._timeout if timeout is _CONTEXT_S_TIMEOUT else timeout
        refusing("wait_signal", self._window.wait_signal, signal, threshold, sources, limit)

    def read_signal(self, signal: int = 0) -> int:
        """The value of this rank's `signal`. The puts that came before it can be read."""
        return int(refusing("read_signal", self._window.read_signal, signal))

    def reset_signal(self, signal: int = 0) -> int:
        """Sets this rank's `signal` to 0, and returns what it was. No addition falls in between."""
        return int(refusing("reset_signal", self._window.reset_signal, signal))

    def flush(self) -> None:
        """Waits until all of this rank's earlier puts and signals have landed."""
        self._window.flush()

    def fence(self) -> None:
        """Waits until every rank's earlier puts and signals have landed. All ranks must call it."""
        self._window.fence()

    def close(self) -> None:
        """Frees this rank's part, and waits for nobody. Call `fence` first if others may still need it."""
        self._window.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class NonblockingWindow:
    """A window's `put` and `get`, which here only start. Leave their arrays alone until they finish."""

    def __init__(self, window: _native.Window, in_flight: InFlight[Call]) -> None:
        self._window, self._in_flight = window, in_flight

    def put(self, array: _Array, to: int, offset: int = 0) -> Request[None]:
        return Request(refusing("put", self._window.put, array, to, offset, False), None, self._in_flight)

    def get(self, array: _Array, source: int, offset: int = 0) -> Request[None]:
        return Request(refusing("get", self._window.get, array, source, offset, False), None, self._in_flight)
