"""Keeps calls alive after their handles are dropped, since dropping a native request cancels it."""

from typing import Generic, Protocol, TypeVar

_FIRST_SWEEP = 4


class _Call(Protocol):
    def done(self) -> bool: ...


_C = TypeVar("_C", bound=_Call)


class InFlight(Generic[_C]):
    """Calls that nobody has seen finish, oldest first. Any thread may use it."""

    def __init__(self) -> None:
        self._calls: dict[_C, None] = {}
        self._sweep_at = _FIRST_SWEEP

    def add(self, call: _C) -> None:
        if len(self._calls) >= self._sweep_at:
            self._sweep_at = max(_FIRST_SWEEP, 2 * len(self.unfinished()))
        self._calls[call] = None

    def discard(self, call: _C) -> None:
        self._calls.pop(call, None)

    def unfinished(self) -> list[_C]:
        """Forgets the calls that have finished, and returns the rest."""
        for call in list(self._calls):
            if call.done():
                self.discard(call)
        return list(self._calls)
