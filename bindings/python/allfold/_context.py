"""One rank's handle on a group."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from allfold import _native
from allfold._errors import BAD_ARGUMENT, Error, refusal
from allfold._in_flight import InFlight
from allfold._operations import Operations
from allfold._request import Received, Request

_LAUNCHER_VARIABLES = {
    "rank": "RANK",
    "size": "WORLD_SIZE",
    "world_size": "WORLD_SIZE",
    "master_addr": "MASTER_ADDR",
    "master_port": "MASTER_PORT",
}


@contextmanager
def _refusing(operation: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except BAD_ARGUMENT as error:
        raise refusal(operation, error) from error


class Nonblocking(Operations[Request[None], Request[Received], Request[bytes], Request[list[bytes]]]):
    """A context's calls, which here only start. Leave their arrays alone until they finish."""

    def __init__(self, group: _native.Group, in_flight: InFlight[_native.Request[Any]]) -> None:
        super().__init__(group, blocks=False)
        self._in_flight = in_flight

    def _follow(self, request: _native.Request[Any], convert: Callable[[Any], Any] | None) -> Request[Any]:
        return Request(request, convert, self._in_flight)


class Context(Operations[None, Received, bytes, list[bytes]]):
    """One rank's handle on a group of processes. Make one with `from_env`, and use it from any thread.

    All ranks must make the same collective calls in the same order. A collective that fails after it has
    started, or is interrupted, ends the group on every rank, and `shrink` makes the next.
    """

    def __init__(self, group: _native.Group, in_flight: InFlight[_native.Request[Any]] | None = None) -> None:
        super().__init__(group, blocks=True)
        self._in_flight = in_flight or InFlight()

    @classmethod
    def from_env(cls, **settings: object) -> Self:
        """Joins the job that a launcher's variables describe. With no launcher, it is a world of one.

        A keyword stands in for a variable: `rank`, `size`, `master_addr`, `master_port`, and the rest of any
        name that starts with `ALLFOLD_`, as in `timeout=60` or `store="file:///shared/job"`. `None` is no
        limit for a timeout, and otherwise the same as no keyword.

        It raises `SettingError`, `RendezvousError`, `StoreError` or `TimedOutError`, and `TypeError` for an
        unknown keyword.
        """
        overrides = {
            _LAUNCHER_VARIABLES.get(name, f"ALLFOLD_{name.upper()}"): (
                os.fsdecode(value) if isinstance(value, bytes) else str(value)
            )
            for name, value in settings.items()
            if value is not None or name.endswith("timeout")
        }
        return cls(_native.from_env(overrides))

    @property
    def rank(self) -> int:
        """This process's number in the group, from 0."""
        return self._group.rank

    @property
    def size(self) -> int:
        """How many ranks the group has."""
        return self._group.size

    @property
    def local_rank(self) -> int:
        """This process's number among the group's ranks on its host."""
        return self._group.local_rank

    @property
    def local_size(self) -> int:
        """How many of the group's ranks are on this host."""
        return self._group.local_size

    @property
    def timeout(self) -> float | None:
        """How many seconds a call may take, or `None` for no limit."""
        return self._group.timeout

    @property
    def precision(self) -> str:
        """How reductions of floats round: `"fast"`, `"reproducible"`, `"bf16-wire"` or `"int8-wire"`."""
        return self._group.precision

    @cached_property
    def nonblocking(self) -> Nonblocking:
        """The same calls, each of which returns a `Request` at once."""
        return Nonblocking(self._group, self._in_flight)

    def with_timeout(self, seconds: float | None) -> Context:
        """A handle on the same group with another time limit, which groups made through it start with."""
        with _refusing("with_timeout"):
            return Context(self._group.with_timeout(seconds), self._in_flight)

    def with_precision(self, precision: str) -> Context:
        """A handle on the same group with another `precision`. All ranks must make a call with the same one."""
        return Context(self._group.with_precision(precision), self._in_flight)

    def with_tag(self, tag: int) -> Context:
        """A handle whose collectives are ordered only among those under `tag`, for use by one more thread."""
        with _refusing("with_tag"):
            return Context(self._group.with_tag(tag), self._in_flight)

    def subgroup(self, ranks: Sequence[int]) -> Context:
        """The group of `ranks`, numbered in that order. Only they call it, and it takes no communication.

        It raises `RefusedError` unless they are distinct ranks of this group, and this rank is one.
        """
        with _refusing("subgroup"):
            return Context(self._group.subgroup(ranks))

    def split(self, color: int | None, key: int = 0) -> Context | None:
        """Groups the ranks that give the same `color`, ordered by `key`. All must call it.

        `None` or a negative `color` joins no group. It raises what any collective does.
        """
        group = self._group.split(None if color is None or color < 0 else color, key)
        return Context(group) if group else None

    def abort(self, reason: str) -> None:
        """Ends the group. Every call in it, here and on the other ranks, raises `AbortedError`."""
        self._group.abort(reason)

    def shrink(self, gone: Sequence[int] = ()) -> Shrunk:
        """Ends the group if it has not failed, and agrees with the other survivors on the next one.

        It raises `EvictedError` if they went on without this rank, and `NoMajorityError` if too few take part.
        The ranks in `gone` count as having exited. The caller vouches that they will never run again: one that is only
        cut off may carry on in a second group.
        """
        group, ranks, completed = self._group.shrink(list(gone))
        return Shrunk(Context(group), ranks, completed)

    def close(self) -> None:
        """Closes the group for all its handles here, and fails unfinished requests.

        It raises a failure of the group that no call here has raised.
        """
        self._group.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            self.close()
        except Error:
            if kind is None:
                raise

    def __repr__(self) -> str:
        return f"<allfold.Context rank {self.rank} of {self.size}>"

    def _follow(self, request: _native.Request[Any], convert: Callable[[Any], Any] | None) -> Any:
        try:
            value = request.wait()
        except BaseException:
            # The traceback keeps the request alive, and with it the caller's arrays in use.
            request.cancel()
            raise
        return convert(value) if convert else value


@dataclass(frozen=True, slots=True)
class Shrunk:
    """What the survivors of a failure agree on."""

    context: Context
    """Their new group."""
    ranks: list[int]
    """For each new rank, its rank in the old group."""
    completed: int
    """The number of the last collective that all of them completed, counted from 1."""
