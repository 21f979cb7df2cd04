"""What all of a context's calls have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeAlias
from weakref import WeakSet

from allfold import _native
from allfold._errors import BAD_ARGUMENT, is_from_the_call, refusal
from allfold._in_flight import InFlight
from allfold._objects import Parts
from allfold._steps import Call, Steps

Convert: TypeAlias = Callable[[Any], Any] | None
"""Turns the library's value into the user's."""


class Membership:
    """What all the handles on one group share."""

    def __init__(self, group: _native.Group, variables: dict[str, str]) -> None:
        group.close_at_exit()
        self.group = group
        self.variables = variables
        """What stood in for the environment when this process joined its job."""
        self.in_flight: InFlight[Call] = InFlight()
        self.parts = Parts(group)
        self._children: WeakSet[Membership] = WeakSet()

    def child(self, group: _native.Group) -> Membership:
        """For a group that was made from this one."""
        child = Membership(group, self.variables)
        self._children.add(child)
        return child

    def give_reason_to_leave(self, reason: str) -> None:
        """The other ranks may be waiting for this one in any group that was made from this."""
        self.group.give_reason_to_leave(reason)
        for child in list(self._children):
            child.give_reason_to_leave(reason)


class Calls(ABC):
    def __init__(self, group: _native.Group, membership: Membership, blocks: bool) -> None:
        self._group, self._membership = group, membership
        self._starting = group.operations(blocks)
        """Gives requests."""
        self._operations: _native.Operations[Any] = group.blocking_operations() if blocks else self._starting
        """Gives what `_follow` takes."""

    @abstractmethod
    def _follow(self, made: Any, convert: Convert) -> Any:
        """What to return for a call of `_operations`."""

    @abstractmethod
    def _follow_steps(self, steps: Steps, convert: Callable[[Any], Any]) -> Any:
        """The same for a call of several requests."""

    def _call(self, name: str, make: Callable[..., Any], *arguments: object, convert: Convert = None) -> Any:
        try:
            made = make(*arguments)
        except Exception as error:
            self._give_up_turn(name, error)
            raise
        return self._follow(made, convert)

    def _prepared(self, name: str, prepare: Callable[..., Any], *arguments: object) -> Any:
        """What `prepare` gives. If it finds fault with the arguments, the call `name` is refused."""
        try:
            return prepare(*arguments)
        except Exception as error:
            self._give_up_turn(name, error)
            raise

    def _give_up_turn(self, name: str, error: Exception) -> None:
        """If `error` has kept a call from starting, the ranks that made it must not get the next one's data.

        It raises `RefusedError` if the arguments were at fault.
        """
        try:
            if not is_from_the_call(error):
                sequence = self._operations.forfeit(name)
                if isinstance(error, BAD_ARGUMENT):
                    raise refusal(name, error, sequence) from error
        finally:
            del error  # Its traceback has this frame, and the cycle would keep a dropped context open.
